version: "2"
formatters:
  enable: [gofmt]
linters:
  enable: [depguard, errorlint, misspell, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    depguard:
      # Which of our packages each may import. Tests may import any.
      rules:
        leaves:
          files: ["**/segment/*.go", "**/chunkcache/*.go", "!$test"]
          deny: [{ pkg: github.com/tierd/tierd, desc: it imports nothing of ours }]
        core:
          list-mode: lax
          files: ["**/rsm/*.go", "**/rlmm/*.go", "!$test"]
          allow: [github.com/tierd/tierd/segment]
          deny: [{ pkg: github.com/tierd/tierd, desc: it imports only segment }]
        rlm:
          list-mode: lax
          files: ["**/rlm/*.go", "!$test"]
          allow: [github.com/tierd/tierd/segment, github.com/tierd/tierd/rsm$, github.com/tierd/tierd/rlmm, github.com/tierd/tierd/internal/admin]
          deny: [{ pkg: github.com/tierd/tierd, desc: "it imports only segment, admin, rsm and rlmm" }]
        stores:
          list-mode: lax
          files: ["**/rsm/*/*.go", "!$test"]
          allow: [github.com/tierd/tierd/rsm$]
          deny: [{ pkg: github.com/tierd/tierd, desc: a store imports only rsm }]
        internal:
          files: ["**/internal/**", "!$test"]
          deny: [{ pkg: github.com/tierd/tierd/plugin, desc: plugin is built on internal }]
        product:
          files: ["**/plugin/*.go", "**/cmd/tierd/*.go", "**/internal/**", "!**/internal/lab/*", "!**/internal/fake/*", "!$test"]
          deny:
            - { pkg: github.com/tierd/tierd/internal/lab, desc: it is for tests and the demo }
            - { pkg: github.com/tierd/tierd/internal/fake, desc: it is for tests }
