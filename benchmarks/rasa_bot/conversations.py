"""Conversations with a real Rasa server whose `nlu` endpoint is `dualft serve`."""

import secrets
import shutil
import tempfile
from pathlib import Path

from benchmarks.rasa_bot.servers import start_dualft_server, start_rasa_server, train_rasa_model

FORM_BOT_DIRECTORY = Path(__file__).resolve().with_name("form_bot")
# Each turn is a user message and the bot's expected responses.
CONVERSATIONS = {
    "form by buttons": [
        ("/transfer_money", ["To whom?"]),
        ('/inform{"PERSON": "Ines Varga"}', ["How much?"]),
        ('/inform{"amount-of-money": 20}', ["Are you sure?"]),
        ("/affirm", ["Recipient: Ines Varga. Amount: 20. Confirmed: yes."]),
    ],
    "form by typed text": [
        ("I would like to make a money transfer", ["To whom?"]),
        ("to Oliver", ["How much?"]),
        ("$1,200", ["Are you sure?"]),
        ("yes, do it", ["Recipient: Oliver. Amount: 1200. Confirmed: yes."]),
    ],
    "form in one message": [
        ("please send 45 dollars to Grace", ["Are you sure?"]),
        ("no", ["Recipient: Grace. Amount: 45. Confirmed: no."]),
    ],
    "restart": [
        ('/transfer_money{"PERSON": "Ines"}', ["How much?"]),
        ("/restart", []),
        ("/transfer_money", ["To whom?"]),
    ],
    "retrieval intent": [("/faq/hours", ["We never close."]), ("/faq/address", ["We are online only."])],
    "off-topic message": [("I want to order a pizza", ["I cannot help with that."])],
}


def run_conversation(rasa_client, name, turns):
    """Print a conversation, and return whether all of the bot's responses were the expected ones."""
    print(f"{name}:")
    is_correct = True
    for text, expected_responses in turns:
        response = rasa_client.post("/webhooks/rest/webhook", json={"sender": name, "message": text})
        responses = [message["text"] for message in response.raise_for_status().json()]
        print(f"  {text} -> {responses}")
        if responses != expected_responses:
            print(f"    FAILED: expected {expected_responses}")
            is_correct = False
    return is_correct


def run_conversations(rasa_executable, model_directory):
    """Train the form bot's rules, run it against a token-protected dualft server, and return the results by name."""
    environment = {"DUALFT_TOKEN": secrets.token_urlsafe()}
    with tempfile.TemporaryDirectory() as directory:
        bot_directory = shutil.copytree(FORM_BOT_DIRECTORY, Path(directory, "bot"))
        model_path = Path(directory, "rules.tar.gz")
        train_rasa_model(rasa_executable, ["core"], bot_directory, model_path)
        flags = ["--endpoints", bot_directory / "endpoints.yml", "--credentials", bot_directory / "credentials.yml"]
        with start_dualft_server(model_directory, environment=environment) as dualft_client:
            rasa_environment = environment | {"DUALFT_URL": str(dualft_client.base_url)}
            with start_rasa_server(rasa_executable, model_path, *flags, environment=rasa_environment) as rasa_client:
                return {name: run_conversation(rasa_client, name, turns) for name, turns in CONVERSATIONS.items()}
