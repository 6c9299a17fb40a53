description: Extract fields from a text. Set `returns` to your own fields.
messages:
  - role: system
    content: You extract fields from a text. Copy values from the text, and use null for a field that it does not give.
  - role: user
    content: |-
      Text: {text}

      Extract the fields as JSON.
returns: name string, company string, city string
