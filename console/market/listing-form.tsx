import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { PROFILE_NAMES } from "../../src/client/profile-names.js";
import { path } from "../api/client.js";
import { ONCE, useAction, useResource } from "../api/resource.js";
import type { ListingDetail } from "../api/shapes.js";
import { useRoute } from "../shell/router.js";
import { useSession } from "../shell/session.js";
import { FieldError } from "../ui/faults.js";
import { ChoiceField, Field, Form, type Values } from "../ui/form.js";
import { Problem } from "../ui/notices.js";
import { Card, Page } from "../ui/page.js";
import { LoadedListing } from "./listing.js";
import { NotYours, useEarnings, wordShare } from "./selling-view.js";

const AS_ON_CARD = "As on its card";
const PROFILES = [["", "The one that fits"], ...PROFILE_NAMES.map((name) => [name, name] as const)] as const;
const SCHEMES = [
  ["none", "None"],
  ["apiKey", "An API key"],
  ["bearerToken", "A bearer token"],
  ["both", "Both"],
] as const;

function pricingOf(amount: string | undefined): object | undefined {
  if (amount === undefined) return undefined;
  return /^0*\.?0+$/.test(amount) ? { model: "free" } : { model: "per_call", amount };
}

function providerOf({ text }: Values): object | undefined {
  const [organization, url] = [text("provider.organization"), text("provider.url")];
  if (organization && !url) throw new FieldError("provider.url", "Give the provider's website too");
  if (url && !organization) throw new FieldError("provider.organization", "Give the provider's name too");
  return url ? { organization, url } : undefined;
}

/** What each control shows, by its name. */
function shownOf(listing: ListingDetail | undefined): Record<string, string | undefined> {
  const { given: { provider, tags, ...given } = {}, remote, pricing, methods } = listing ?? {};
  return {
    ...given,
    url: remote?.url,
    scheme: remote?.hasCredentials ? "kept" : "none",
    pricing: pricing && (pricing.amount ?? "0"),
    "provider.organization": provider?.organization,
    "provider.url": provider?.url,
    tags: tags?.join(", "),
    timeout: remote && (remote.timeoutMs % 1000 ? `${remote.timeoutMs}ms` : `${remote.timeoutMs / 1000}s`),
    methods: methods?.join(", "),
  };
}

/** A new listing, or only what was edited of a stored one. There, null goes back to what its card says. */
function bodyOf(values: Values, stored: boolean): object {
  const { text, list, edited } = values;
  const unset = stored ? null : undefined;
  const optional = ["endpoint", "profile", "name", "description", "documentationUrl"];
  const plain = {
    ...Object.fromEntries(optional.map((name) => [name, text(name) ?? unset])),
    url: text("url"),
    timeout: text("timeout"),
    tags: list("tags"),
    methods: list("methods"),
    pricing: pricingOf(text("pricing")),
  };
  const provider = providerOf(values) ?? unset;
  const hasProvider = Object.keys(edited({ "provider.organization": true, "provider.url": true })).length > 0;
  const secrets = ["apiKey", "apiKeyHeader", "bearerToken"].map((name) => [name, text(`authentication.${name}`)]);
  return {
    ...(stored ? edited(plain) : plain),
    ...(hasProvider && { provider }),
    ...(text("scheme") !== "kept" && { authentication: Object.fromEntries(secrets) }),
  };
}

interface TextProps {
  label: string;
  name: string;
  value?: string | undefined;
  hint?: string;
  placeholder?: string;
  type?: "url" | "password";
  required?: boolean;
}

function TextField({ label, hint, value, type, ...control }: TextProps): VNode {
  return (
    <Field label={label} hint={hint}>
      {/* Preact's types take each kind of input apart. */}
      <input
        {...control}
        type={type as "url"}
        autocomplete={type === "password" ? "new-password" : "off"}
        defaultValue={value}
      />
    </Field>
  );
}

function Credentials({ stored }: { stored: boolean }): VNode {
  const first = stored ? "kept" : "none";
  const [scheme, setScheme] = useState<string>(first);
  const has = (name: string): boolean => scheme === name || scheme === "both";
  return (
    <div class="fields">
      <ChoiceField
        label="Credentials"
        name="scheme"
        hint={
          stored ? "They are dropped if the agent moves to another host." : "Stored encrypted, and never shown again."
        }
        value={first}
        options={stored ? [["kept", "Keep the stored ones"], ...SCHEMES] : SCHEMES}
        onChange={setScheme}
      />
      {has("apiKey") && <TextField label="API key" name="authentication.apiKey" type="password" required />}
      {has("apiKey") && <TextField label="Header" name="authentication.apiKeyHeader" placeholder="X-API-Key" />}
      {has("bearerToken") && (
        <TextField label="Bearer token" name="authentication.bearerToken" type="password" required />
      )}
    </div>
  );
}

function Editor({ listing }: { listing?: ListingDetail }): VNode {
  const { client, me } = useSession();
  const { go } = useRoute();
  const action = useAction();
  const earnings = useEarnings().data;
  const shown = shownOf(listing);

  async function save(values: Values): Promise<void> {
    const body = bodyOf(values, !!listing);
    if (listing) values.requireSeen(shownOf(await client.get(path`/listings/${listing.id}`)));
    const { id } = await (listing
      ? client.send<ListingDetail>("PATCH", path`/listings/${listing.id}`, body)
      : client.send<ListingDetail>("POST", "/listings", body));
    go(path`../market/selling/${id}`);
  }

  return (
    <Form class="measure" action={action} draft={`${me.id} listing ${listing?.id ?? ""}`} onSubmit={save}>
      {listing?.status === "approved" && (
        <p class="notice warn">
          Saving reads the agent's card again. A new address, price, name, description, provider, link or skill takes
          the listing off the market until a reviewer has approved it.
        </p>
      )}
      <Card title="Your agent">
        <div class="stack">
          <TextField
            label="Address"
            name="url"
            type="url"
            value={shown.url}
            placeholder="https://agent.example.com"
            hint="Of the agent, or of its card. Buyers never see it."
            required
          />
          <Credentials stored={shown.scheme === "kept"} />
        </div>
      </Card>
      <Card title="What buyers see">
        <div class="stack">
          <div class="fields">
            <TextField label="Name" name="name" value={shown.name} placeholder={AS_ON_CARD} />
            <TextField
              label="Price of a call, in USDh"
              name="pricing"
              value={shown.pricing}
              placeholder={listing ? undefined : "As on its card, or free"}
              hint={earnings && `0 is free. The market keeps ${wordShare(earnings)}.`}
              required={!!listing}
            />
          </div>
          <Field label="Description">
            <textarea name="description" rows={3} placeholder={AS_ON_CARD} defaultValue={shown.description} />
          </Field>
          <div class="fields">
            <TextField
              label="Provider"
              name="provider.organization"
              value={shown["provider.organization"]}
              placeholder={AS_ON_CARD}
            />
            <TextField
              label="Provider's website"
              name="provider.url"
              type="url"
              value={shown["provider.url"]}
              placeholder={AS_ON_CARD}
            />
          </div>
          <div class="fields">
            <TextField label="Tags" name="tags" value={shown.tags} hint="With commas between them." />
            <TextField
              label="Documentation"
              name="documentationUrl"
              type="url"
              value={shown.documentationUrl}
              placeholder={AS_ON_CARD}
            />
          </div>
        </div>
      </Card>
      <details class="card" open={!!(shown.endpoint ?? shown.profile ?? shown.methods) || undefined}>
        <summary>How it is called</summary>
        <div class="padded stack">
          <TextField
            label="Endpoint"
            name="endpoint"
            type="url"
            value={shown.endpoint}
            placeholder={AS_ON_CARD}
            hint="Its JSON-RPC URL."
          />
          <div class="fields">
            <ChoiceField
              label="Profile"
              name="profile"
              value={shown.profile ?? ""}
              options={PROFILES}
              hint="With one, it needs no card."
            />
            <TextField
              label="Timeout"
              name="timeout"
              value={shown.timeout}
              placeholder="30s"
              hint="For each request."
              required={!!listing}
            />
            <TextField label="Custom methods" name="methods" value={shown.methods} hint="With commas between them." />
          </div>
        </div>
      </details>
      <Problem error={action.error} />
      <div class="row">
        <button type="submit" class="primary" aria-busy={action.busy}>
          {listing ? "Save" : "Submit for review"}
        </button>
        <a class="button" href={listing ? path`../market/selling/${listing.id}` : "../market/selling"}>
          Cancel
        </a>
      </div>
    </Form>
  );
}

export function ListingForm({ id }: { id?: string }): VNode {
  const stored = useResource<ListingDetail>(id && path`/listings/${id}`, ONCE);
  if (!id) {
    return (
      <Page title="New listing" up={{ address: "../market/selling", label: "Your listings" }}>
        <Editor />
      </Page>
    );
  }
  return (
    <Page title="Edit listing" up={{ address: path`../market/selling/${id}`, label: stored.data?.name ?? "Listing" }}>
      <LoadedListing of={stored}>
        {(listing) => (listing.remote ? <Editor listing={listing} /> : <NotYours id={id} />)}
      </LoadedListing>
    </Page>
  );
}
