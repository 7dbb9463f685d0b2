# A coding agent that turns a request into a pull request on GitHub. It needs a repository's URL and two keys:
#
#   REPOSITORY_URL=https://github.com/acme/shop GITHUB_TOKEN=github_pat_... ANTHROPIC_API_KEY=sk-ant-... npm run coder
#   npx errand a2a stream --url http://127.0.0.1:4280/a2a/coder "Add rate limiting to the login route"
#   npx errand a2a stream --url http://127.0.0.1:4280/a2a/coder --skill code-verification "Review pull request 1"
#
# The token needs the right to write the repository's contents and pull requests. If Claude's program is missing, the
# server says how to install it. The agent asks you before it runs a command.

name: Coder
description: Changes a repository through pull requests, and reviews them

agents:
  coder:
    kind: coding
    providers:
      main: { preset: claude }
    workspaces:
      default:
        url: ${REPOSITORY_URL}
        pullRequests: { type: github, token: "${GITHUB_TOKEN}" } # or type: gitea
        # setup: [npm ci]
        # checks: [npm test]
