description: Answer a question from a given context, and from nothing else.
messages:
  - role: system
    content: You answer questions briefly, using only the context. If the context does not hold the answer, reply "I don't know."
  - role: user
    content: |-
      Context: {context}

      Question: {question}
returns: string
