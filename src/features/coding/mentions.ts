// What a request such as "Review pull request 12 for security vulnerabilities" names. It is read by rule and not by a
// model, so that the same words always get the same commits judged.

export interface NamedPullRequest {
  number: number;
  /** It is what the request is about, and not only mentioned, as in "The bug of PR 12 is gone". */
  sure: boolean;
  host?: string | undefined;
  repository?: string | undefined;
  /** Another is named with it, as in "PR 12 and 13". */
  several?: boolean;
}

/** A word that may be a branch's name. A `sure` one can be nothing else. */
interface NamedBranch {
  name: string;
  sure: boolean;
}

export interface Mentions {
  pullRequest: NamedPullRequest | undefined;
  /** The likeliest first. */
  branches: NamedBranch[];
  /** The one to compare with. */
  against: NamedBranch | undefined;
  /** What is to be reviewed, where that can only be a branch or a folder. */
  branchOrFolder: string | undefined;
  /** Whether it asks about a change, and not about the code as it is. */
  change: boolean;
}

/** A request is long where it pastes a log or a file, and names its subject first. */
const CHARACTERS_READ = 1000;

const THE = "(?:the|this|that|these|my|our|a)";
const VERB = "(?:review|verify|check|judge|audit|inspect|assess|look at|(?:changes?|commits?|work|diff) (?:on|in|of))";
/** What stands before the thing that is to be judged. */
const ASKED = String.raw`(?:^|\b${VERB}:? )(?:${THE} )?`;
const NUMBER = String.raw`(?<number>\d{1,9})\b`;
const REPOSITORY = String.raw`(?<repository>[\w.-]+/[\w.-]+)`;
const NAME = String.raw`([\x60"'“‘]?[\p{L}\d_][^\s\x60"'“”‘’,;:?()]*[\x60"'”’]?)`;
const CHANGE = "(?:pull[ -]?requests?|merge requests?|PRs?|changes?|diff|patch|branch|commits?)";

const pattern = (source: string): RegExp => new RegExp(source, "iu");

const PULL_REQUESTS = [
  String.raw`<?https?://(?:[^\s/@]+@)?(?<host>[^\s/:]+)\S*?/${REPOSITORY}/pulls?/${NUMBER}`,
  String.raw`\b(?:pull[ -]?request|PR)[ :(-]*(?:number |no\.? ?|${REPOSITORY}(?=#))?[#!]?${NUMBER}`,
  String.raw`(?<=\breview:? )${REPOSITORY}?#${NUMBER}`,
].map(pattern);
/** A bare number counts only where no noun follows, as one does in "PR 12 and 3 of its tests". */
const AND_ANOTHER = pattern(
  String.raw`^(?:[/>]\S*?)?(?:,|,? and| &) (?:(?:#|(?:pull[ -]?request|PR)[ #-]*|<?https?://\S+/pulls?/)\d|\d+(?:$|[.,?!](?!\d)| (?:and|for)\b))`,
);
const BEFORE_SUBJECT = pattern(`${ASKED}(?:${CHANGE}:? (?:at )?)?$`);

/** Each with the spelling that only a branch's name would have there. */
const BRANCHES: [RegExp, RegExp | undefined][] = [
  [pattern(`${ASKED}branch:? (?:named |called )?${NAME}`), /^[`"'“‘]|[/_\d-]/],
  [pattern(String.raw`${ASKED}${NAME} branch\b`), /^[`"'“‘]|\//],
  [pattern(String.raw`\b${VERB}:? (?:${THE} )?(?!(?:${THE}|${CHANGE}|work) )${NAME}`), undefined],
  [pattern(String.raw`\bbranch:? (?=\S*/)${NAME}`), undefined],
];
const AGAINST = pattern(String.raw`\bagainst (?:the )?(branch )?${NAME}( branch\b)?`);
/** Where "against injection" names none. */
const USUAL_BASE = /^(main|master|trunk|develop|dev|staging)$/;
/** With a slash, and no file's extension. */
const BRANCH_OR_FOLDER = pattern(String.raw`\breview:? (?=[^\s*]+/)(?!\S+\.[a-z]+\b)${NAME}(?:$| for | against )`);

/** "The change log is complete" asks about no change. */
const ABOUT_A_CHANGE = [
  String.raw`\breview (?:${THE} (?:\S+ )?)?${CHANGE}\b(?![ -]?(?:log|coverage|template)s?\b)`,
  String.raw`\b${THE} (?:(?:latest|last|new|recent|current|open) )?${CHANGE}(?= ?(?:$|[.,:;?!#\d])| (?:for|against|and|is|are|has|have|does|do|I|we)\b)`,
].map(pattern);

const unquoted = (word: string): string => word.replace(/^[`"'“‘]|[`"'”’.!]+$/g, "");

function pullRequestIn(text: string): NamedPullRequest | undefined {
  const [first] = PULL_REQUESTS.map((one) => one.exec(text))
    .filter((match) => match !== null)
    .sort((a, b) => a.index - b.index);
  if (!first) return undefined;
  const { number, host, repository } = first.groups ?? {};
  const sure = BEFORE_SUBJECT.test(text.slice(0, first.index));
  const several = sure && AND_ANOTHER.test(text.slice(first.index + first[0].length));
  return { number: Number(number), host, repository, sure, several };
}

function againstIn(text: string): NamedBranch | undefined {
  const [, before, word, after] = AGAINST.exec(text) ?? [];
  if (!word) return undefined;
  const name = unquoted(word);
  return { name, sure: Boolean(before ?? after) || USUAL_BASE.test(name) };
}

export function mentionsIn(words: string): Mentions {
  const text = words.slice(0, CHARACTERS_READ).replace(/\s+/g, " ").trim();
  const pullRequest = pullRequestIn(text);
  const branches = BRANCHES.flatMap(([place, spelling]) => {
    const word = place.exec(text)?.[1];
    return word ? { name: unquoted(word), sure: spelling?.test(word) ?? false } : [];
  });
  const slashed = BRANCH_OR_FOLDER.exec(text)?.[1] ?? "";
  return {
    pullRequest,
    branches,
    against: againstIn(text),
    // Not "I/O" or "CI/CD".
    branchOrFolder: /\p{Ll}/u.test(slashed) ? unquoted(slashed) : undefined,
    change: pullRequest?.sure === true || ABOUT_A_CHANGE.some((one) => one.test(text)),
  };
}
