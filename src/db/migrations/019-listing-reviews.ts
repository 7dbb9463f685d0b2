export const listingReviews = (): string => `
  -- Apart from agents, so that a check does not count as a change, and since a listing of the config file has one too.
  -- approved is the JSON of the terms that were last approved, and report that of the last check. reason is JSON too.
  CREATE TABLE listing_reviews (
    agent TEXT PRIMARY KEY,
    approved TEXT,
    report TEXT,
    checked BIGINT,
    reason TEXT,
    resubmitted BIGINT,
    suspensions BIGINT NOT NULL DEFAULT 0
  );
`;
