import { isIP } from "node:net";
import ipaddr from "ipaddr.js";

type Range = [ipaddr.IPv4 | ipaddr.IPv6, number];

/** All of IPv6 that has been handed out for the internet. The rest holds forms that embed an IPv4 address. */
const GLOBAL_IPV6 = ipaddr.parseCIDR("2000::/3");

function parseRange(text: string): Range {
  const [address = "", bits] = text.trim().split("/");
  // Node's test comes first, because ipaddr.js would read "10" and "010.0.0.1" as addresses too.
  const family = isIP(address);
  const cidr = `${address}/${bits ?? (family === 4 ? 32 : 128)}`;
  if (family === 0 || !ipaddr.isValidCIDR(cidr)) {
    throw new Error(`outbound.allow: "${text}" is no address or range. Write one such as 127.0.0.1 or 10.0.0.0/8.`);
  }
  return ipaddr.parseCIDR(cidr);
}

/** Gives the test for an IP address: it passes if it is public, or lies in one of the ranges. */
export function addressPolicy(allow: readonly string[]): (address: string) => boolean {
  const ranges = allow.map(parseRange);
  return (address: string): boolean => {
    const ip = ipaddr.process(address);
    if (ranges.some((range) => range[0].kind() === ip.kind() && ip.match(range))) return true;
    return ip.range() === "unicast" && (ip.kind() === "ipv4" || ip.match(GLOBAL_IPV6));
  };
}
