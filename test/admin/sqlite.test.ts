import { testAdminApi } from "./admin-api.js";

testAdminApi(async () => ":memory:");
