"""Signs standard input with dkimpy: KEY_FILE DOMAIN SELECTOR [OPTION...]"""

import sys

import dkim

key_file, domain, selector, *options = sys.argv[1:]
mail = sys.stdin.buffer.read()
form = b"simple" if "simple" in options else b"relaxed"
algorithm = next((it for it in options if "-sha" in it), "rsa-sha256")
signer = dkim.DKIM(mail, signature_algorithm=algorithm.encode())
names = [b"from", b"subject"]
if "without-from" in options:
    # dkimpy refuses to make such a signature, so From is dropped behind its check.
    generate = signer.gen_header
    signer.gen_header = lambda fields, _, *rest: generate(
        [(tag, b"subject" if tag == b"h" else value) for tag, value in fields], [b"subject"], *rest
    )
with open(key_file, "rb") as key:
    signature = signer.sign(
        selector.encode(),
        domain.encode(),
        key.read(),
        canonicalize=(form, form),
        include_headers=names,
        length="length" in options,
    )
sys.stdout.buffer.write(signature + mail)
