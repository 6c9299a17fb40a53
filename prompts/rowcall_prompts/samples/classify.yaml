description: Sort a message into one category. Set `returns` to your own labels.
messages:
  - role: system
    content: You sort messages into categories.
  - role: user
    content: |-
      Message: {text}

      Which category fits this message best?
returns: [question, complaint, praise, other]
