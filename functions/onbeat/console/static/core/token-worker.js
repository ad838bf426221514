// Trades a code or a refresh token for tokens. It is the only script that the CSP lets call another origin, and it
// takes the address from the API rather than from the page.

addEventListener("message", async ({ data }) => {
  try {
    const { oidc } = await (await fetch("../../auth/config")).json();
    const body = new URLSearchParams({ ...data, client_id: oidc.client_id });
    const response = await fetch(oidc.token_endpoint, {
      method: "POST",
      body,
      redirect: "error",
      signal: AbortSignal.timeout(30_000),
    });
    const tokens = await response.json().catch(() => ({}));
    const error = `The provider refused: ${tokens.error_description ?? tokens.error ?? response.status}`;
    postMessage(response.ok ? { tokens } : { error, refused: response.status < 429 });
  } catch {
    postMessage({ error: "The provider's token endpoint cannot be reached, or does not allow this origin." });
  }
});
