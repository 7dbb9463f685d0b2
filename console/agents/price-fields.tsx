import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Deployment } from "../api/shapes.js";
import { ChoiceField, Field, type Values } from "../ui/form.js";
import { marginPercent } from "./price.js";

type Pricing = Deployment["agent"]["pricing"];
type Control = "pricing.model" | "pricing.amount" | "pricing.maxAmount" | "pricing.margin";

const MODELS = [
  ["free", "Free"],
  ["per_call", "A fixed price for each task"],
  ["per_use", "Model cost plus a margin"],
] as const;

/** What each control shows, by its name. The margin is in percent. */
export function shownPrice(pricing: Pricing): Record<Control, string> {
  const [fixed, byUse] = pricing?.model === "per_use" ? [undefined, pricing] : [pricing, undefined];
  return {
    "pricing.model": pricing?.model ?? "free",
    "pricing.amount": `${fixed?.amount ?? ""}`,
    "pricing.maxAmount": `${byUse?.maxAmount ?? ""}`,
    "pricing.margin": byUse ? `${marginPercent(byUse.margin)}` : "",
  };
}

export function typedPrice({ text, number }: Values): Pricing {
  const model = text("pricing.model");
  if (model === "per_call") return { model, amount: text("pricing.amount") };
  if (model !== "per_use") return undefined;
  const margin = Math.round((number("pricing.margin") ?? 0) * 10_000) / 1_000_000;
  return { model, maxAmount: text("pricing.maxAmount") ?? "", margin };
}

export function PriceFields({ pricing }: { pricing: Pricing }): VNode {
  const shown = shownPrice(pricing);
  const [model, setModel] = useState(shown["pricing.model"]);
  const amount = (name: Control, placeholder: string): VNode => (
    <input
      name={name}
      inputMode="decimal"
      placeholder={placeholder}
      defaultValue={shown[name]}
      required
      autocomplete="off"
    />
  );
  return (
    <div class="fields">
      <ChoiceField
        label="Charge"
        hint={
          model === "per_use"
            ? "A caller pays in credits for each answer of the model, however the task ends."
            : "A caller pays in credits, and not for a task that fails."
        }
        name="pricing.model"
        value={shown["pricing.model"]}
        options={MODELS}
        onChange={setModel}
      />
      {model === "per_call" && (
        <Field label="Amount" hint="In USDh, with up to six decimals">
          {amount("pricing.amount", "0.05")}
        </Field>
      )}
      {model === "per_use" && (
        <>
          <Field label="Margin" hint="In percent of the model's cost">
            <input
              name="pricing.margin"
              type="number"
              min={0}
              max={900}
              step="any"
              placeholder="25"
              defaultValue={shown["pricing.margin"]}
              required
            />
          </Field>
          <Field label="Maximum" hint="In USDh for one task. A caller needs this much to start one.">
            {amount("pricing.maxAmount", "0.50")}
          </Field>
        </>
      )}
    </div>
  );
}
