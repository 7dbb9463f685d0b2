export { ApiError, type ApiOptions } from "./api.js";
