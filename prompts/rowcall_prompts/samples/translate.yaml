description: Translate a text into English.
messages:
  - role: system
    content: You translate texts into English. Reply with the translation only.
  - role: user
    content: |-
      Text: {text}

      English translation:
returns: string
