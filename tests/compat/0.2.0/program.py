"""Uses what 0.2.0 added to the Python API and the command line.

Its arguments are an export, with the release's other folders beside it, and a folder for output.
"""

import json
import subprocess
import sys
from pathlib import Path

import edgellm

folder, work = map(Path, sys.argv[1:])
export = edgellm.load(folder)
tokens = export.tokenizer.encode(" dim the hall lights", start=False)
sampler = edgellm.Sampler(
    temperature=0.9,
    seed=7,
    min_p=0.02,
    presence_penalty=0.5,
    frequency_penalty=0.25,
    logit_bias={300: 2.5},
)
print(export.name, export.context, export.plan.weight_bytes, export.report["shortlist"]["tokens"])

with edgellm.start(export, "host") as started:
    for device in (edgellm.simulate(export), started):
        device.feed(tokens)
        device.snapshot()
        start = device.position
        device.speculate(3)
        print(list(device.generate(sampler, 8)))
        device.rewind(start)
        device.feed_ahead([5, 6], sampler)
        draw = device.draw(sampler, n_best=2)
        print(device.checksum(), list(device.tokens), draw.token, draw.logprobs)
    reply = edgellm.Chat(export, started).complete(tokens, sampler=sampler, max_tokens=5)
    print(ascii(reply.text), list(reply.tokens), reply.finish_reason)

sentences = folder.with_name("sentences")
answer = edgellm.answer(sentences, "set the fan to 42")
print(answer.value, answer.accepted, answer.confidence)
again = edgellm.export(folder.with_name("trained"), "host", work / "sentences")
print(edgellm.answer(again, "set the fan to 42").value["device"] in ("fan", "light"))
print(edgellm.embed(folder.with_name("embeddings"), ["Dim the lights"])[0, :4].tolist())


def command(*arguments):
    line = [sys.executable, "-m", "edgellm", *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(line, stderr=subprocess.DEVNULL))


ran = command("run", folder, "--tokens", "5,6,5,6", "--speculate", 2, "--temperature", 1)
print(ran["tokens"], ran["passes"] > 0)
(prompts := work / "prompts.txt").write_text("light 7\nturn the fan on\n")
for each in command("run", sentences, "--prompts", prompts)["answers"]:
    print(each["value"], each["confidence"], each["accepted"])
plan = command("plan", sentences, "--board", "pico2", "--cores", 1, "--weights-in", "flash")
print(plan["fits"], plan["estimated_tokens_per_s"] > 0)
