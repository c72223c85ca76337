nlu:
  url: ${DUALFT_URL}
  token: ${DUALFT_TOKEN}
