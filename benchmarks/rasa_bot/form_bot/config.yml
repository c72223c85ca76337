recipe: default.v1
assistant_id: form_bot
language: en
pipeline: []
policies:
- name: RulePolicy
