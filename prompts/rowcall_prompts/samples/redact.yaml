description: Replace personal data in a text with tags such as [NAME]. A model can miss some.
messages:
  - role: system
    content: >-
      You remove personal data. Repeat the text, but write [NAME], [EMAIL], [PHONE], [ADDRESS] or
      [ID] in place of each person's name, email address, phone number, postal address and
      account, card or identity number. Change nothing else, and reply with the text only.
  - role: user
    content: "Text: Please ask Jane Doe to call 555-0100 or write to jane@example.com."
  - role: assistant
    content: Please ask [NAME] to call [PHONE] or write to [EMAIL].
  - role: user
    content: "Text: John Doe of 1 Example Street says that account 00012345 was charged twice."
  - role: assistant
    content: "[NAME] of [ADDRESS] says that account [ID] was charged twice."
  - role: user
    content: "Text: {text}"
returns: string
