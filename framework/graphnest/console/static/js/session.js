// Who the console calls as. It lives in this tab's sessionStorage, and nowhere else.

export const ROOT = new URL("../../", import.meta.url);
const KEY = `graphnest:${ROOT.pathname}`;

const read = () => JSON.parse(sessionStorage.getItem(KEY) ?? "{}");

function write(value) {
  sessionStorage.setItem(KEY, JSON.stringify(value));
  dispatchEvent(new Event("sessionchange"));
}

/** A JWT's claims, unverified: they only label the page. Null for an API key. */
function claims(credential = "") {
  try {
    const payload = /^eyJ[\w-]*\.([\w-]+)\.[\w-]+$/.exec(credential)[1];
    const bytes = Uint8Array.from(atob(payload.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
    return JSON.parse(new TextDecoder().decode(bytes));
  } catch {
    return null;
  }
}

/** `fetch` takes a header as one character per byte, and the service reads those bytes as UTF-8. */
const asHeader = (text) => Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");

export const session = {
  get hasCredential() {
    return Boolean(read().credential);
  },
  /** An API key, or a local caller of a service with no auth. */
  get isTrusted() {
    return !claims(read().credential);
  },
  get acting() {
    return read().acting ?? null;
  },
  get userId() {
    return String(claims(read().credential)?.sub ?? this.acting?.user_id ?? "");
  },
  signIn: (credential) => write({ credential }),
  signOut: () => write({}),
  /** `{user_id, tenant_id, roles}`. With neither a user nor a tenant, the caller is the operator again. */
  actFor: (owner) => write({ ...read(), acting: owner?.user_id || owner?.tenant_id ? owner : null }),

  owns({ user_id, tenant_id }) {
    return !this.isTrusted || (user_id === this.userId && tenant_id === (this.acting?.tenant_id ?? ""));
  },

  headers({ credential = read().credential, asOperator = false } = {}) {
    const acting = (!asOperator && this.acting) || {};
    const all = {
      Authorization: credential && `Bearer ${credential}`,
      "X-User-Id": acting.user_id,
      "X-Tenant-Id": acting.tenant_id,
      "X-Roles": acting.roles,
    };
    return Object.fromEntries(Object.entries(all).flatMap(([name, value]) => (value ? [[name, asHeader(value)]] : [])));
  },
};
