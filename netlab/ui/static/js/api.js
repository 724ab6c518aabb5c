// Talking to the server. Addresses are relative, so each carries the token in the page's own.

export async function ask(path, { method = "GET", query = {}, body } = {}) {
  const options = { method, body: body && JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error("netlab ui is not answering. Start it again, and open the address that it prints.");
  });
  if (response.ok) return response.json();
  const isJson = response.headers.get("Content-Type")?.includes("json");
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

/**
 * Runs a step again and again, with a rest after each. So a slow lab or browser is asked less often, and
 * nothing queues up. Returns a function that cuts the rest short.
 */
export function poll(milliseconds, step, onError = () => {}) {
  let wake = () => {};
  let hurried = false;
  (async () => {
    for (;;) {
      hurried = false;
      if (!document.hidden) await step().catch(onError);
      if (hurried) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, milliseconds);
      });
    }
  })();
  return () => {
    hurried = true;
    wake();
  };
}
