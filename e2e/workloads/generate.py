"""`python generate.py MODEL_DIRECTORY COUNT PROMPT...`: the whole model's greedy tokens, as a JSON list for each."""

import json
import sys

from transformers import AutoModelForCausalLM, AutoTokenizer


def main(directory: str, count: str, *prompts: str) -> None:
    model, tokenizer = AutoModelForCausalLM.from_pretrained(directory), AutoTokenizer.from_pretrained(directory)
    answers = []
    for prompt in prompts:
        inputs = tokenizer(prompt, return_tensors="pt")
        (tokens,) = model.generate(**inputs, do_sample=False, max_new_tokens=int(count))
        answers.append(tokens[inputs["input_ids"].shape[1] :].tolist())
    print(json.dumps(answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
