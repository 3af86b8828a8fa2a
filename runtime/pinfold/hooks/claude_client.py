"""The hook inside a sandbox: pass the call to the session outside, and print its reply. Any failure blocks the call.

It runs on a bare Python, once for each call, so it imports next to nothing. Its arguments are a port and a time limit.
"""

import _socket
import sys


def main() -> int:
    try:
        line = _socket.socket()
        line.settimeout(float(sys.argv[2]))
        report = b"\0" + sys.stdin.buffer.read()
        line.connect(("127.0.0.1", int(sys.argv[1])))
        line.sendall(report)
        line.shutdown(_socket.SHUT_WR)
        reply = b"".join(iter(lambda: line.recv(1 << 16), b""))
    except OSError as error:
        reply = f"2pinfold: blocked, since the session outside did not answer: {error}\n.".encode()
    # The exit code, the text, and a full stop to show that nothing was cut off.
    passed = reply[:1] == b"0" and reply[-1:] == b"."
    (sys.stdout if passed else sys.stderr).buffer.write(reply[1:-1] or b"pinfold: blocked: no verdict\n" * (not passed))
    return 0 if passed else 2


if __name__ == "__main__":
    sys.exit(main())
