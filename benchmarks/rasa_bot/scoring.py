"""Scores of any server that implements `/model/parse`. The same rules apply to Rasa and to every version of dualft."""

import json
import random
import statistics
import string
import time
from collections import defaultdict
from pathlib import Path

import yaml

from benchmarks.utils import print_table

MESSAGES_PATH = Path(__file__).with_name("messages.jsonl")
PATTERNS_PATH = Path(__file__).with_name("patterns.yml")
# The labels of relative dates refer to this time. A server that lacks these keys ignores them.
TIME_CONTEXT = {"reference_time": "2027-01-07T12:00:00+00:00", "timezone": "UTC"}
SENTENCE_TEMPLATES = {
    "vendor_name": [
        "how much went to {} in total?",
        "list my {} purchases",
        "did I shop at {} recently",
        "{} charged me twice, show those transactions",
        "it was {} I think",
    ],
    "reference_id": [
        "I don't recognize {} on my statement",
        "find {}.",
        "{} is the one I mean",
        "any details on charge {}?",
        "it says ({}) on the receipt",
    ],
}
REFERENCE_ID_COUNT = 20


def parse_text(client, text):
    return client.post("/model/parse", json={"text": text, **TIME_CONTEXT}).raise_for_status().json()


def get_tagged_spans(parse):
    """Return the (name, start, end) of each entity other than Duckling's, which the bot's examples do not annotate."""
    entities = [entity for entity in parse["entities"] if "additional_info" not in entity]
    return sorted((entity["entity"], entity["start"], entity["end"]) for entity in entities)


def is_intent_correct(message, parse):
    if message["intent"] == "out_of_scope":
        return parse["intent"]["name"] in ("out_of_scope", "nlu_fallback")
    return parse["intent"]["name"] == message["intent"]


def get_duckling_values(message):
    """Convert a message's labels, such as `number=7`, to values by entity name. A time's value is an ISO date."""
    values = {}
    for label in message.get("duckling", []):
        name, value_text = label.split("=")
        values[name] = value_text if name == "time" else float(value_text)
    return values


def is_frame_correct(message, parse):
    expected_spans = sorted((slot["name"], slot["start"], slot["end"]) for slot in message["slots"])
    # No parser is penalized for tagging an amount that the bot would get from Duckling.
    duckling_names = get_duckling_values(message).keys()
    spans = [(name, start, end) for name, start, end in get_tagged_spans(parse) if name not in duckling_names]
    return is_intent_correct(message, parse) and spans == expected_spans


def has_duckling_value(parse, name, expected_value):
    """Return whether `parse` has `expected_value`. A time is compared by the date on which it starts."""
    for entity in parse["entities"]:
        if entity["entity"] != name:
            continue
        value = entity["value"]
        if name == "time":
            start_time = value["from"] if isinstance(value, dict) else value
            value, _, _ = str(start_time).partition("T")
        if value == expected_value:
            return True
    return False


def print_results(results_by_name):
    rows = [[name, f"{results.count(True)} of {len(results)}"] for name, results in results_by_name.items()]
    print_table(["Measure", "Correct"], rows)


def score_messages(client, messages_path, show_errors):
    """Print the scores, and the time per request for one client."""
    messages = [json.loads(line) for line in messages_path.read_text(encoding="utf-8").splitlines()]
    # Exclude the lazy initialization that a server does for its first request.
    parse_text(client, "hello")
    results_by_name = defaultdict(list, {"whole frames": [], "intents": [], "Duckling values": []})
    durations_ms = []
    for message in messages:
        start_time = time.perf_counter()
        parse = parse_text(client, message["text"])
        durations_ms.append(1000 * (time.perf_counter() - start_time))
        is_correct = is_frame_correct(message, parse)
        duckling_results = [has_duckling_value(parse, *label) for label in get_duckling_values(message).items()]
        results_by_name["whole frames"].append(is_correct)
        results_by_name["intents"].append(is_intent_correct(message, parse))
        results_by_name["Duckling values"].extend(duckling_results)
        results_by_name[f"whole frames, {message['kind']}"].append(is_correct)
        if show_errors and not all([is_correct, *duckling_results]):
            entities = [(entity["entity"], entity["value"]) for entity in parse["entities"]]
            print(f"{message['text']!r}: expected {message['intent']}, got {parse['intent']['name']} {entities}")
    print_results(results_by_name)
    median_ms = statistics.median(durations_ms)
    print(f"Time per message: median {median_ms:.1f} ms, mean {statistics.mean(durations_ms):.1f} ms")


def list_payloads(domain):
    """Return the payload of each button in a Rasa domain, and one for each of its intents."""
    payloads = []
    for intent in domain["intents"]:
        payloads.append(f"/{intent if isinstance(intent, str) else next(iter(intent))}")
    for variants in domain["responses"].values():
        for variant in variants:
            payloads.extend(button["payload"] for button in variant.get("buttons", []))
    return list(dict.fromkeys(payloads))


def is_payload_correct(payload, parse):
    intent, brace, remainder = payload.removeprefix("/").partition("{")
    expected_values = json.JSONDecoder().raw_decode(brace + remainder)[0] if brace else {}
    values = {entity["entity"]: entity["value"] for entity in parse["entities"]}
    return (parse["intent"]["name"], parse["intent"]["confidence"], values) == (intent, 1, expected_values)


def score_payloads(client, domain_path):
    payloads = list_payloads(yaml.safe_load(domain_path.read_text(encoding="utf-8")))
    print_results({"payloads": [is_payload_correct(payload, parse_text(client, payload)) for payload in payloads]})


def list_pattern_values():
    """Return the lookup table's values, half of them in lower case, and random matches of the regex."""
    entries = yaml.safe_load(PATTERNS_PATH.read_text(encoding="utf-8"))["nlu"]
    (lookup,) = [entry for entry in entries if "lookup" in entry]
    vendor_names = [line.removeprefix("- ") for line in lookup["examples"].splitlines()]
    vendor_names[::2] = [name.lower() for name in vendor_names[::2]]
    rng = random.Random(0)
    reference_ids = []
    for _ in range(REFERENCE_ID_COUNT):
        letters = "".join(rng.choices(string.ascii_uppercase, k=2))
        reference_ids.append(f"RF{rng.randrange(10_000):04}-{letters}")
    return {"vendor_name": vendor_names, "reference_id": reference_ids}


def score_patterns(client, show_errors):
    """Print how many values that no example annotates are extracted whole, from sentences that were not trained on."""
    results_by_name = defaultdict(list)
    for name, values in list_pattern_values().items():
        for template in SENTENCE_TEMPLATES[name]:
            start = template.index("{}")
            for value in values:
                text = template.format(value)
                spans = get_tagged_spans(parse_text(client, text))
                is_extracted = (name, start, start + len(value)) in spans
                results_by_name[name].append(is_extracted)
                if show_errors and not is_extracted:
                    print(f"{text!r}: got {spans}")
    print_results(results_by_name)
