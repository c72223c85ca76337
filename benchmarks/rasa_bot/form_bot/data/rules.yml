version: "3.1"
rules:
- rule: Start the form
  steps:
  - intent: transfer_money
  - action: transfer_form
  - active_loop: transfer_form
- rule: Submit the form
  condition:
  - active_loop: transfer_form
  steps:
  - action: transfer_form
  - active_loop: null
  - slot_was_set:
    - requested_slot: null
  - action: utter_submit
- rule: Answer a frequent question
  steps:
  - intent: faq
  - action: utter_faq
- rule: Decline an off-topic message
  steps:
  - intent: out_of_scope
  - action: utter_out_of_scope
- rule: Ask for another wording
  steps:
  - intent: nlu_fallback
  - action: utter_default
