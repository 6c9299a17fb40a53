description: Judge whether an answer agrees with a reference answer.
messages:
  - role: system
    content: You grade answers. An answer is correct if it states the same facts as the reference, in any wording.
  - role: user
    content: |-
      Question: {question}
      Reference: {reference}
      Answer to grade: {answer}

      Is the answer correct or incorrect?
returns: [correct, incorrect]
