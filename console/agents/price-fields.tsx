import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { Deployment } from "../api/shapes.js";
import { ChoiceField, Field, type Values } from "../ui/form.js";

type Pricing = Deployment["agent"]["pricing"];

const MODELS = [
  ["free", "Free"],
  ["per_call", "A fixed price for each task"],
] as const;

/** What each control shows, by its name. */
export const shownPrice = (pricing: Pricing): Record<"pricing.model" | "pricing.amount", string> => ({
  "pricing.model": pricing?.model ?? "free",
  "pricing.amount": `${pricing?.amount ?? ""}`,
});

export const typedPrice = ({ text }: Values): Pricing =>
  text("pricing.model") === "per_call" ? { model: "per_call", amount: text("pricing.amount") } : undefined;

export function PriceFields({ pricing }: { pricing: Pricing }): VNode {
  const shown = shownPrice(pricing);
  const [model, setModel] = useState(shown["pricing.model"]);
  return (
    <div class="fields">
      <ChoiceField
        label="Charge"
        hint="A caller pays in credits, and not for a task that fails."
        name="pricing.model"
        value={shown["pricing.model"]}
        options={MODELS}
        onChange={setModel}
      />
      {model === "per_call" && (
        <Field label="Amount" hint="In USDh, with up to six decimals">
          <input
            name="pricing.amount"
            inputMode="decimal"
            placeholder="0.05"
            defaultValue={shown["pricing.amount"]}
            required
            autocomplete="off"
          />
        </Field>
      )}
    </div>
  );
}
