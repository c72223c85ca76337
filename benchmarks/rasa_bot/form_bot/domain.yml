# A bot without custom actions. It uses financial-demo's intents and entities, so that bot's model can parse for it.
version: "3.1"
intents: [transfer_money, inform, affirm, deny, out_of_scope, faq]
entities: [PERSON, amount-of-money]
slots:
  PERSON:
    type: any
    mappings:
    - {type: from_entity, entity: PERSON}
  amount-of-money:
    type: any
    mappings:
    - {type: from_entity, entity: amount-of-money}
  confirmed:
    type: any
    mappings:
    - {type: from_intent, intent: affirm, value: "yes"}
    - {type: from_intent, intent: deny, value: "no"}
forms:
  transfer_form:
    required_slots: [PERSON, amount-of-money, confirmed]
responses:
  utter_ask_PERSON:
  - text: To whom?
  utter_ask_amount-of-money:
  - text: How much?
  utter_ask_confirmed:
  - text: Are you sure?
  utter_submit:
  - text: "Recipient: {PERSON}. Amount: {amount-of-money}. Confirmed: {confirmed}."
  utter_out_of_scope:
  - text: I cannot help with that.
  utter_default:
  - text: Please rephrase.
  utter_faq/hours:
  - text: We never close.
  utter_faq/address:
  - text: We are online only.
