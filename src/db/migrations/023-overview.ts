export const overview = (): string => `
  -- How many of the requests have estimated tokens, and how many an assumed price.
  ALTER TABLE model_totals ADD COLUMN estimated BIGINT NOT NULL DEFAULT 0;
  ALTER TABLE model_totals ADD COLUMN assumed BIGINT NOT NULL DEFAULT 0;
  UPDATE model_totals SET estimated = calls.tokens, assumed = calls.prices
  FROM (
    SELECT owner, started - started % 3600000 AS hour, agent, provider, model,
           sum(estimated % 2) AS tokens, sum(estimated / 2) AS prices
    FROM model_calls WHERE estimated > 0 GROUP BY 1, 2, 3, 4, 5
  ) AS calls
  WHERE model_totals.owner = calls.owner AND model_totals.hour = calls.hour AND model_totals.agent = calls.agent
    AND model_totals.provider = calls.provider AND model_totals.model = calls.model;

  -- A delivery has an error only while it is owed and its last attempt has failed.
  CREATE INDEX deliveries_failing ON deliveries (webhook) WHERE error IS NOT NULL;
`;
