import type { VNode } from "preact";
import { useAction, usePolled } from "../api/resource.js";
import mark from "../icon.svg";
import { Field, Form } from "../ui/form.js";
import { Problem } from "../ui/notices.js";
import { beginSignIn, listIssuers } from "./issuer-sign-in.js";
import type { SessionActions } from "./session.js";
import { ThemeButton } from "./theme.js";

interface Props {
  signIn: SessionActions["signIn"];
  problem: Error | undefined;
  inMarket: boolean;
  /** Leads back to a public market. */
  onVisit?: (() => void) | undefined;
}

export function SignIn({ signIn, problem, inMarket, onVisit }: Props): VNode {
  const action = useAction();
  const { data: issuers = [] } = usePolled("issuers", listIssuers);
  return (
    <main class="sign-in">
      <ThemeButton />
      <Form class="card padded" action={action} disposable onSubmit={({ text }) => signIn(text("key"))}>
        <img src={mark} alt="" width="36" height="36" />
        <h1>Sign in to {inMarket ? "the market" : "Errand"}</h1>
        {issuers.map((name) => (
          <button key={name} type="button" class="primary" onClick={() => action.run(() => beginSignIn(name))}>
            Sign in with {name}
          </button>
        ))}
        <Field
          label="Key"
          hint={
            inMarket
              ? "Any key can buy and sell. It is forgotten when you close the market."
              : "Any key opens its inbox, and an admin's opens every page. It is forgotten when you close the console."
          }
        >
          <input
            name="key"
            type="password"
            autocomplete="current-password"
            placeholder="sk_live_…"
            required
            autofocus
          />
        </Field>
        <Problem error={action.error ?? problem} />
        <button type="submit" class={issuers.length === 0 ? "primary" : undefined} aria-busy={action.busy}>
          Sign in
        </button>
        {onVisit && (
          <button type="button" class="quiet" onClick={onVisit}>
            Browse without signing in
          </button>
        )}
      </Form>
      {inMarket ? (
        <p class="muted">No key yet? Ask whoever runs this market.</p>
      ) : (
        <p class="muted">
          No key yet? Ask your admin, or on the server run
          <br />
          <code>errand keys create NAME --admin</code>
        </p>
      )}
    </main>
  );
}
