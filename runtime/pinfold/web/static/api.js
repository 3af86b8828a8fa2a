// The token arrives in the link's fragment, which a browser never sends. It is kept in this tab's storage for this
// very origin, port included.

export class Refused extends Error {
  constructor(status, message) {
    super(message[0].toUpperCase() + message.slice(1));
    this.status = status;
  }
}

export const keepToken = (token) => sessionStorage.setItem("token", token.replace(/[^\w-]/g, ""));

async function request(method, path, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}`, "Content-Type": "application/json" };
  let answer;
  try {
    // Under the page's own no-referrer policy, some browsers would send a POST's Origin as null.
    answer = await fetch(`/v1/${path}`, { method, headers, body, credentials: "omit", referrerPolicy: "same-origin" });
  } catch {
    throw new Refused(0, "the console does not answer, so what is shown may be old; is `pinfold web` still running?");
  }
  const content = await answer.json();
  if (!answer.ok) throw new Refused(answer.status, content.error);
  return content;
}

export function get(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return request("GET", given.size ? `${path}?${given}` : path);
}

export const post = (path, body = {}) => request("POST", path, JSON.stringify(body));
export const part = encodeURIComponent;
