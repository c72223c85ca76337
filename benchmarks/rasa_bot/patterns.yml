# A regex and a lookup table to train on together with financial-demo, which has neither.
version: "3.1"
nlu:
- intent: search_transactions
  examples: |
    - look up the payment [RF2041-KD](reference_id)
    - what was [RF7730-AA](reference_id) for?
    - show me transaction [RF0958-ZM](reference_id) please
- intent: inform
  examples: |
    - [RF6612-PQ](reference_id)
    - the reference is [RF3187-BX](reference_id)
- regex: reference_id
  examples: |
    - \bRF\d{4}-[A-Z]{2}\b
- lookup: vendor_name
  examples: |
    - Aldi
    - Barnes & Noble
    - Bed Bath and Beyond
    - Best Buy
    - Chick-fil-A
    - Crate and Barrel
    - CVS
    - Dollar General
    - Five Guys
    - Foot Locker
    - H&M
    - Home Depot
    - Old Navy
    - Panda Express
    - Sephora
    - 7-Eleven
    - Shell
    - Trader Joe's
    - Uniqlo
    - Whole Foods Market
