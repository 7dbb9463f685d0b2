import { z } from "zod";

export const EXPECTED_URL = "Expected an http or https URL";

export const httpUrl = z.url({ protocol: /^https?$/, error: EXPECTED_URL });

/** For a setting whose credentials have a place of their own, where they are kept from logs and messages. */
export const hasNoLogin = (url: string): boolean => !/^[^/]*\/\/[^/?#]*@/.test(url);
