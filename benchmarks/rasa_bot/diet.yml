# Rasa 3.6's default NLU pipeline, without the ResponseSelector, for which financial-demo has no data.
recipe: default.v1
assistant_id: diet
language: en
pipeline:
- name: WhitespaceTokenizer
- name: RegexFeaturizer
- name: LexicalSyntacticFeaturizer
- name: CountVectorsFeaturizer
- {name: CountVectorsFeaturizer, analyzer: char_wb, min_ngram: 1, max_ngram: 4}
- {name: DIETClassifier, epochs: 100, constrain_similarities: true, random_seed: 0}
- name: EntitySynonymMapper
- {name: FallbackClassifier, threshold: 0.3, ambiguity_threshold: 0.1}
