"""Fit a long conversation and some documents into 600 tokens, and see what was cut and why."""

from ctxfold import Chunk, fit

messages = [
    {"role": "user", "content": "Help me plan the database upgrade. Never schedule downtime on a Friday."},
    {"role": "assistant", "content": "Understood. Let us go through the services one by one."},
]
for number in range(1, 41):
    messages += [
        {"role": "user", "content": f"How does service {number} connect?"},
        {"role": "assistant", "content": f"Service {number} goes through the pooler, with {number + 4} connections."},
    ]
messages.append({"role": "user", "content": "How long will the upgrade itself take?"})

guide = Chunk(
    "The wiki moved to a new address last spring. With pg_upgrade --link, the upgrade takes about ten minutes.",
    source="upgrade-guide.md",
    version="2",
    timestamp="2026-05-01",
)
context = fit(messages, budget=600, system="You are a database engineer.", chunks=[guide])

for message in context.messages:
    print(f"--- {message['role']}\n{message['content']}")
print(f"\n{context.explain()}")
# To send it: client.chat.completions.create(model=..., **context.to_openai())
