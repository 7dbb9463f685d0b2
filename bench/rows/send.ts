import { echo, type Request } from "../load.js";
import { compareRates, inPairs, otherBuild } from "../rates.js";
import { errand, newFile, sdk, withPostgres } from "../servers.js";

let sent = 0;

export const hello: Request = (client) => echo(client, `hello ${sent++}`);

export async function send(): Promise<void> {
  const { memory, sqlite, ours, other } = await inPairs({
    sqlite: { server: sdk(newFile()), request: hello },
    memory: { server: sdk(), request: hello },
    ours: { server: errand(), request: hello },
    other: await otherBuild(newFile, hello),
  });
  compareRates("SendMessage, beside the SDK in memory", memory, ours, 4);
  compareRates("SendMessage, beside the SDK on SQLite", sqlite, ours, 15);
  compareRates("SendMessage on SQLite, beside the other build", other, ours, 1.2);
}

export function postgres(): Promise<void> {
  return withPostgres(async ({ createDatabase }) => {
    const { theirs, ours, other } = await inPairs({
      theirs: { server: sdk(await createDatabase()), request: hello },
      ours: { server: errand(await createDatabase()), request: hello },
      other: await otherBuild(createDatabase, hello),
    });
    compareRates("SendMessage, beside the SDK on PostgreSQL", theirs, ours, 5);
    compareRates("SendMessage on PostgreSQL, beside the other build", other, ours, 1);
  });
}
