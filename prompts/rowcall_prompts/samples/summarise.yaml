description: Summarise a text in one sentence.
messages:
  - role: system
    content: You write short summaries that add nothing to the text. Reply with the summary only.
  - role: user
    content: |-
      Text: {text}

      Summarise this text in one sentence.
returns: string
