description: Translate a text into English.
messages:
  - role: system
    content: You are a translator. Reply with the translation only.
  - role: user
    content: |-
      Translate this text into English:

      {text}
returns: string
