import { defineConfig } from "vite";

export default defineConfig({
  // Relative, so that a proxy may serve Errand under any path.
  base: "./",
  build: {
    outDir: "../dist/console",
    emptyOutDir: true,
    // The first releases with light-dark().
    target: ["chrome123", "firefox120", "safari17.5"],
    modulePreload: false,
    license: { fileName: "licenses.md" },
  },
});
