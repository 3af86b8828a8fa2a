// A TLS front for the development server, which has neither TLS nor API keys. It demands a client certificate and a key.
const fs = require("fs");
const http2 = require("http2");

const [certificate, key, upstream, apiKey] = process.argv.slice(2);
const cert = fs.readFileSync(certificate);
const server = http2.createSecureServer({ cert, ca: cert, key: fs.readFileSync(key), requestCert: true });
const onward = http2.connect(`http://${upstream}`);

server.on("stream", (stream, headers) => {
  stream.on("error", () => {});
  if (headers.authorization !== `Bearer ${apiKey}`) {
    const refusal = { "grpc-status": "16", "grpc-message": "wrong API key" };
    return stream.respond({ ":status": 200, "content-type": "application/grpc", ...refusal }, { endStream: true });
  }
  const request = onward.request({ ...headers, ":scheme": "http" });
  let trailers = {};
  request.on("trailers", (sent) => (trailers = sent));
  request.on("response", (answer) => {
    if ("grpc-status" in answer) return stream.respond(answer, { endStream: true });
    stream.respond(answer, { waitForTrailers: true });
    stream.on("wantTrailers", () => stream.sendTrailers(trailers));
    request.pipe(stream);
  });
  stream.pipe(request);
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
