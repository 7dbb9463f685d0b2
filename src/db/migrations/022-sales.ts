export const sales = (): string => `
  -- Tasks that are sold for an x402 payment. features/x402/sales.ts says what each column means.
  CREATE TABLE sales (
    id TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    agent TEXT NOT NULL,
    owner TEXT NOT NULL,
    context TEXT NOT NULL,
    price BIGINT NOT NULL,
    details TEXT NOT NULL,
    sealed TEXT,
    idempotency TEXT UNIQUE,
    payment TEXT UNIQUE,
    created BIGINT NOT NULL,
    updated BIGINT NOT NULL
  );
  CREATE INDEX sales_by_owner ON sales (owner, agent);
`;
