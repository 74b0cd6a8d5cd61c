// The server's API. Addresses are relative, so that the page works under any prefix.

export async function call(path, { body, key, signal } = {}) {
  const headers = { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal });
  const reply = await response.json().catch(() => null);
  signal?.throwIfAborted();
  if (!response.ok || !reply) {
    throw Object.assign(new Error(reply?.error?.message ?? `The server answered ${response.status}.`), reply?.error);
  }
  return reply;
}

// The key stays out of it, since commands get pasted into chats and tickets.
export function asCurl(path, body, hasKey) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quote(new URL(path, location.href).href)}`,
    "-H 'content-type: application/json'",
    ...(hasKey ? ['-H "authorization: Bearer $DRAGOMAN_API_KEY"'] : []),
    `-d ${quote(JSON.stringify(body))}`,
  ].join(" \\\n  ");
}
