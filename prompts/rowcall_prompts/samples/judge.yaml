description: Judge whether an answer is right, given a reference answer.
messages:
  - role: system
    content: You grade answers. An answer is right if it states the facts of the reference, in any wording.
  - role: user
    content: |-
      Question: {question}
      The reference answer is: {reference}
      A student answered: {answer}

      Is the student right?
returns: ["yes", "no"]
