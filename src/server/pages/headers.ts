/** The headers of a page for people. It may load and do only what `allowed` lists. */
export function pageHeaders(allowed: readonly string[]): Record<string, string> {
  return {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": ["default-src 'none'", "form-action 'none'", "frame-ancestors 'none'", ...allowed].join(
      "; ",
    ),
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
  };
}
