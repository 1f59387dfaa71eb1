// Opens files as an editor would, with the project's settings, and prints what it would show.
// Usage: node ask.js ROOT < {"path": "text with a | at the cursor"}
const { spawn } = require("node:child_process");
const fs = require("node:fs");
const { fileURLToPath, pathToFileURL } = require("node:url");
const { getLanguageService, TextDocument } = require("vscode-json-languageservice");
const rpc = require("vscode-jsonrpc/node");

const root = `${pathToFileURL(process.argv[2])}/`;
const settings = JSON.parse(fs.readFileSync(new URL(".vscode/settings.json", root), "utf8"));

async function askJson(document, position) {
  const service = getLanguageService({
    schemaRequestService: async (uri) => fs.readFileSync(fileURLToPath(uri), "utf8"),
    workspaceContext: { resolveRelativePath: (path, base) => new URL(path, base).href },
  });
  const schemas = settings["json.schemas"].map(({ url, fileMatch }) => ({
    uri: new URL(url, root).href,
    fileMatch,
  }));
  service.configure({ validate: true, schemas });
  const parsed = service.parseJSONDocument(document);
  return [
    await service.doValidation(document, parsed),
    await service.doComplete(document, position, parsed),
  ];
}

async function askYaml(connection, document, position) {
  const { uri } = document;
  const problems = new Promise((resolve) =>
    connection.onNotification("textDocument/publishDiagnostics", (sent) => {
      if (sent.uri === uri) resolve(sent.diagnostics);
    }),
  );
  const textDocument = { uri, languageId: "yaml", version: 1, text: document.getText() };
  await connection.sendNotification("textDocument/didOpen", { textDocument });
  return [
    await problems,
    await connection.sendRequest("textDocument/completion", { textDocument, position }),
  ];
}

async function startYaml(server) {
  const connection = rpc.createMessageConnection(server.stdout, server.stdin);
  const yaml = {
    validate: true,
    completion: true,
    schemas: settings["yaml.schemas"],
    schemaStore: { enable: false },
    kubernetesCRDStore: { enable: false },
  };
  connection.onRequest(() => null);
  connection.onRequest("workspace/configuration", () => [yaml, {}, {}, {}]);
  connection.listen();
  const capabilities = { workspace: { configuration: true } };
  const workspaceFolders = [{ uri: root, name: "project" }];
  await connection.sendRequest("initialize", { rootUri: root, workspaceFolders, capabilities });
  await connection.sendNotification("initialized", {});
  // The server applies the settings in the background, and then lists their schema.
  while (!(await connection.sendRequest("yaml/get/all/jsonSchemas", root)).length);
  return connection;
}

async function main() {
  const program = require.resolve("yaml-language-server/bin/yaml-language-server");
  const server = spawn(process.execPath, [program, "--stdio"]);
  const connection = await startYaml(server);
  const shown = {};
  for (const [path, text] of Object.entries(JSON.parse(fs.readFileSync(0, "utf8")))) {
    const document = TextDocument.create(new URL(path, root).href, "", 1, text.replace("|", ""));
    const position = document.positionAt(text.indexOf("|"));
    const [problems, offers] = await (path.endsWith(".json")
      ? askJson(document, position)
      : askYaml(connection, document, position));
    shown[path] = {
      problems: problems.map((each) => `${each.range.start.line + 1}: ${each.message}`),
      offers: offers.items.map((each) => each.label.replaceAll('"', "")),
    };
  }
  console.log(JSON.stringify(shown));
  connection.dispose();
  server.kill();
}

main();
