"""Parse and generate with a model that was trained on the demo data.

python examples/pipelines.py out/demo
"""

import argparse

from transformers import pipeline

from dualft import Frame, Slot  # Importing dualft registers its pipelines.

parser = argparse.ArgumentParser(description="Parse and generate with a model that was trained on the demo data.")
parser.add_argument("model", help="a checkpoint's directory or Hub id")
args = parser.parse_args()

nlu = pipeline("dual-nlu", model=args.model)
nlg = pipeline("dual-nlg", model=args.model)

print("\nUnderstanding")
utterances = [
    "Will it snow in Tromsø this weekend?",
    "Get me a big oat milk latte to take away.",
    "Tell Priya the train is running late.",
]
for prediction in nlu(utterances):
    print(f"  {prediction['text']}")
    print(f"    {prediction['frame']}  confidence {prediction['confidence']:.2f}")

print("\nGeneration")
frames = [
    "[set_alarm; date: Thursday; time: 5:20;]",
    "[book_table; party_size: six; restaurant: Casa Verde; seating: outdoor;]",
    Frame("control_lights", [Slot("room", "attic"), Slot("state", "off")]),
]
for frame, prediction in zip(frames, nlg(frames), strict=True):
    print(f"  {frame}")
    print(f"    {prediction['generated_text']}  faithful: {prediction['faithful']}")
