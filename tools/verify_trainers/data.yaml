# The shared data files, by the shape of a row. PROMPT, GOOD and BAD become words, and LABEL is true and false in turn.
alpaca: {instruction: PROMPT, input: "", output: GOOD}
alpaca-no-input: {instruction: PROMPT, output: GOOD}
alpaca-pairs: {instruction: PROMPT, input: "", chosen: GOOD, rejected: BAD}
alpaca-labelled: {instruction: PROMPT, input: "", output: GOOD, label: LABEL}
alpaca-nested: {instruction: PROMPT, input: "", output: {answer: GOOD}}
question-answer: {question: PROMPT, answer: GOOD}
query-response: {query: PROMPT, response: GOOD}
text: {text: GOOD}
text-labelled: {text: GOOD, label: 1}
content: {content: GOOD}
prompt: {prompt: PROMPT}
prompt-completion: {prompt: PROMPT, completion: GOOD}
pairs: {prompt: PROMPT, chosen: GOOD, rejected: BAD}
pairs-no-prompt: {chosen: GOOD, rejected: BAD}
pairs-no-rejected: {prompt: PROMPT, chosen: GOOD}
orca-pairs: {system: "", question: PROMPT, chosen: GOOD, rejected: BAD}
labelled: {prompt: PROMPT, completion: GOOD, label: LABEL}
messages: {messages: [&user {role: user, content: PROMPT}, &good {role: assistant, content: GOOD}]}
messages-no-answer: {messages: [*user]}
messages-two-turns: {messages: [{role: system, content: BAD}, *user, *good, *user, *good]}
messages-answer-first: {messages: [*good, *user]}
messages-other-roles: {messages: [{role: customer, content: PROMPT}, {role: agent, content: GOOD}]}
messages-rejected: {messages: [*user, *good], rejected_response: BAD}
messages-labelled: {messages: [*user, *good], label: LABEL}
messages-class: {messages: [*user], label: 1}
chat-prompt: {prompt: [*user]}
chat-prompt-completion: {prompt: [*user], completion: [*good]}
chat-prompt-plain-completion: {prompt: [*user], completion: GOOD}
chat-pairs: {prompt: [*user], chosen: [*good], rejected: [&bad {role: assistant, content: BAD}]}
chat-pairs-no-prompt: {chosen: [*user, *good], rejected: [*user, *bad]}
chat-pairs-plain-prompt: {prompt: PROMPT, chosen: [*user, *good], rejected: [*user, *bad]}
messages-pairs: {messages: [*user], chosen: *good, rejected: *bad}
sharegpt: {conversations: [&human {from: human, value: PROMPT}, {from: gpt, value: GOOD}]}
sharegpt-pairs: {conversations: [*human], chosen: {from: gpt, value: GOOD}, rejected: {from: gpt, value: BAD}}
