description: Tell whether a text is positive, negative or neutral.
messages:
  - role: system
    content: You judge the sentiment of texts.
  - role: user
    content: |-
      Text: {text}

      Is the sentiment of this text positive, negative or neutral?
returns: [positive, negative, neutral]
