description: Give a text one label. Set `returns` to your own labels.
messages:
  - role: system
    content: You label texts.
  - role: user
    content: Which one of the labels fits this text? "{text}"
returns: [question, complaint, praise, other]
