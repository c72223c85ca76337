# Rasa learns from these examples that faq is a retrieval intent.
version: "3.1"
nlu:
- intent: faq/hours
  examples: |
    - when are you open
- intent: faq/address
  examples: |
    - where is your office
