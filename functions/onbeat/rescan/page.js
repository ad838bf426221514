// The rescan plugin's console page: images, findings, exceptions, re-evaluations, and a simulation's diff.

const HERE = "/plugins/rescan";
const VERDICTS = { block: "bad", warn: "warn", pass: "good" };
const SEVERITIES = { critical: "bad", high: "bad", medium: "warn", low: "info", none: "muted", unknown: "muted" };
const STATUSES = { affected: "bad", incomplete: "warn", pending: "info", clean: "good" };
const MAX_DIFF = 100;
const PAGE_SIZE = 10;
const DAY = 86_400_000;

const choices = (tones) => Object.fromEntries(Object.keys(tones).map((name) => [name, name]));
const policyPath = (name) => `/policies/${encodeURIComponent(name)}`;

export default function (kit) {
  const [section, id] = kit.path;
  if (section === "images" && id) return image(kit, id);
  return section === "simulations" && id ? simulation(kit, id) : overview(kit);
}

function overview(kit) {
  const { api, header, live, stack, columns } = kit;
  const load = () =>
    Promise.all([
      api.get("/rescan/status"),
      api.get("/policies", { limit: 100 }),
      api.get("/policy-runs", { limit: 3 }),
    ]);
  const render = ([status, policies, runs]) =>
    stack(figures(kit, status), columns(policyCard(kit, policies.items), runCard(kit, runs.items)));
  return [
    header("Rescan", "Which images are affected, kept up to date as advisories, VEX and policies change."),
    live(load, render, { every: 3 }),
    kit.filters(
      kit.searchFilter("search", "Image, package or advisory"),
      kit.choiceFilter("status", "Image's status", { "": "Any status", ...choices(STATUSES) }),
      ...findingFilters(kit),
    ),
    images(kit),
    findings(kit),
    exceptions(kit),
  ];
}

/** A live table with a page of its own, since the address has room for one list's. */
function paged({ api, live, card, table, row, h, refresh, empty }, title, path, query, shown, { key, none, action }) {
  let [asked, cursors] = ["", [null]];
  function load() {
    if (asked !== JSON.stringify(query())) [asked, cursors] = [JSON.stringify(query()), [null]];
    return api.get(path, { ...query(), limit: PAGE_SIZE, cursor: cursors.at(-1) });
  }
  const step = (label, possible, move) =>
    h("button", { class: "button repeats", disabled: !possible, onclick: () => (move(), refresh()) }, label);
  const steps = (next) =>
    (next || cursors.length > 1) &&
    h(
      "footer",
      { class: "row" },
      step("Previous", cursors.length > 1, () => cursors.pop()),
      step("Next", next && next !== cursors.at(-1), () => next !== cursors.at(-1) && cursors.push(next)),
    );
  const render = ({ items, next_cursor: next }) => {
    const nothing = next ? empty("No match so far", "Next looks further.") : none();
    return card(title, [table(shown, items, { key, empty: nothing }), steps(next)], row(action?.()));
  };
  return live(load, render, { every: 5 });
}

const imageLink = ({ link }, name) => link(name, `${HERE}/images/${encodeURIComponent(name)}`);

/** An image that passes only as far as it could be judged, or only by an exception, is not shown in green. */
function verdictOf({ badge, row, twoLines, muted }, { verdict, rule, doubts, waived }) {
  if (!verdict) return muted("Not yet");
  const plain = verdict === "pass" && (doubts || waived) ? "muted" : VERDICTS[verdict];
  const caveats = [
    doubts > 0 && badge(`${doubts} not judged`, "warn"),
    waived > 0 && badge(`${waived} waived`, "warn"),
  ];
  return twoLines(row(badge(verdict, plain), caveats), rule && `Rule: ${rule}`);
}

function images(kit) {
  const { badge, ago, param, empty } = kit;
  const tally = ({ findings }) =>
    Object.keys(VERDICTS)
      .flatMap((name) => (findings?.[name] ? [`${findings[name]} ${name}`] : []))
      .join(", ") || "–";
  const shown = [
    { title: "Image", cell: (each) => imageLink(kit, each.name), grow: true },
    { title: "Status", cell: (each) => badge(each.status, STATUSES[each.status]) },
    { title: "Verdict", cell: (each) => verdictOf(kit, each) },
    { title: "Findings", cell: tally, wide: true },
    { title: "Uploaded", cell: (each) => ago(each.uploaded_at), wide: true, align: "right" },
  ];
  const query = () => ({ search: param("search"), status: param("status"), verdict: param("verdict") });
  const none = () =>
    Object.values(query()).some(Boolean)
      ? empty("No image matches", "The search looks in their names.")
      : empty("No images", "Add one with onbeat rescan upload.");
  return paged(kit, "Images", "/artifacts", query, shown, { key: (each) => each.name, none });
}

function image(kit, name) {
  const { api, header, link, live, stats, stat, badge, number, ago, card, table, filters } = kit;
  const doubts = [
    { title: "Package", cell: (each) => each.subject ?? each.purl, grow: true },
    { title: "Why", cell: (each) => each.message ?? `${each.advisory}: ${each.reason}`, grow: true },
  ];
  function render(report) {
    const listed = [...report.unjudged, ...report.notes.filter((note) => note.kind !== "duplicate")];
    const first = report.doubts > listed.length && listed.length > 0 ? `: the first ${listed.length}` : "";
    const none = kit.empty("Its SBOM lists no package");
    return [
      stats(
        stat("Status", badge(report.status, STATUSES[report.status]), report.drifted && "Another build is running"),
        stat("Packages", number(report.packages), [report.format, ", ", ago(report.uploaded_at)]),
        stat("Verdict", report.verdict ?? "Not yet", report.verdict && verdictOf(kit, report)),
      ),
      report.doubts > 0 &&
        card(`${number(report.doubts)} could not be judged${first}`, table(doubts, listed, { empty: none })),
    ];
  }
  return [
    header(name, null, link("Back to Rescan", HERE)),
    live(() => api.get(`/artifacts/${encodeURIComponent(name)}`), render, { every: 5 }),
    filters(kit.searchFilter("search", "Package or advisory"), ...findingFilters(kit)),
    findings(kit, name),
  ];
}

function figures({ stats, stat, number }, status) {
  const behind = `${status.pending_changes} to evaluate, ${status.projector.entries} to project`;
  return stats(
    stat("Images", number(status.artifacts)),
    stat("Advisories", number(status.advisories)),
    stat("Active policy", status.policy?.name ?? "None", status.policy && `version ${status.policy.version}`),
    stat("Findings", status.settled ? "Up to date" : "Catching up", !status.settled && behind),
  );
}

function policyCard({ api, card, table, button, row, dialog, go, badge, twoLines, empty }, policies) {
  const simulate = async ({ name, version }) => {
    const run = await api.post(`${policyPath(name)}/simulations`, { version });
    go(`${HERE}/simulations/${run.id}`);
  };
  const activate = ({ name, version }) =>
    dialog({
      title: `Activate ${name}, version ${version}?`,
      body: "Every image is evaluated again under it.",
      confirm: "Activate",
      submit: () => api.post(`${policyPath(name)}/activate`, { version }),
    });
  const actions = (policy) =>
    policy.active_version === policy.version
      ? badge("active", "good")
      : row(
          button("Simulate", () => simulate(policy), { role: "operator" }),
          button("Activate", () => activate(policy), { role: "admin" }),
        );
  const shown = [
    { title: "Policy", cell: (policy) => twoLines(policy.name, `version ${policy.version}`), grow: true },
    { title: "Status", cell: actions, align: "right" },
  ];
  const none = empty("No policies", "Until one is active, every finding is a warning.");
  return card("Policies", table(shown, policies, { key: (policy) => policy.name, empty: none }));
}

function runCard({ card, table, twoLines, stateBadge, badge, row, meter, duration, empty, link }, runs) {
  const name = (run) => (run.run_id ? link(run.policy, `/runs/${run.run_id}`) : run.policy);
  const shown = [
    { title: "Policy", cell: (run) => twoLines(name(run), `version ${run.version}`), grow: true },
    { title: "State", cell: (run) => row(stateBadge(run.state), run.sla_breached && badge("late", "bad")) },
    { title: "Images", cell: ({ progress }) => progress.total !== null && meter(progress.done, progress.total) },
    { title: "Took", cell: (run) => duration(run.seconds), align: "right" },
  ];
  const none = empty("No re-evaluations", "Activating a policy starts one.");
  return card("Re-evaluations", table(shown, runs, { key: (run) => run.id, empty: none }));
}

/** Asks for an exception, for one finding if it is given. */
function askToWaive({ api, dialog, field, input, select, toast }, finding) {
  const effects = {
    suppress: "Suppress: it passes",
    defer: "Defer: a block becomes a warning",
    downgrade: "Downgrade to low",
  };
  const text = (name, value, required) => input({ name, value, required });
  return dialog({
    title: "Add an exception",
    body: [
      field("Advisory", text("advisory", finding?.advisory, true)),
      field("Image", text("artifact", finding?.artifact), "* stands for any text. Leave it empty for every image."),
      field("Package", text("purl", finding?.purl), "A purl. Leave it empty for every package."),
      field("Effect", select(effects, "suppress", { name: "effect" })),
      field("Days", input({ name: "days", type: "number", min: 1, max: 3650, value: 30, required: true })),
      field("Owner", text("owner", "", true)),
      field("Justification", text("justification", "", true)),
    ],
    confirm: "Add",
    submit: async ({ advisory, artifact, purl, days, ...terms }) => {
      // In whole hours, so that a second try after a lost reply is the same request.
      const expires_at = new Date(Math.ceil(Date.now() / 3_600_000) * 3_600_000 + days * DAY).toISOString();
      const scope = { artifact: artifact.trim() || null, purl: purl.trim() || null };
      await api.post("/exceptions", { ...terms, advisory: advisory.trim(), scope, expires_at });
      toast(`Added an exception for ${advisory}.`);
    },
  });
}

function exceptions(kit) {
  const { api, twoLines, ago, badge, button, dialog, empty } = kit;
  const revoke = (waiver) =>
    dialog({
      title: `Revoke the exception for ${waiver.advisory}?`,
      body: "What it covers is evaluated again without it.",
      confirm: "Revoke",
      danger: true,
      submit: () => api.delete(`/exceptions/${waiver.id}`),
    });
  const scope = ({ artifact, purl }) => [artifact ?? "every image", purl].filter(Boolean).join(", ");
  const shown = [
    {
      title: "Advisory",
      cell: (each) => twoLines(each.advisory, `${each.effect} in ${scope(each.scope)}`),
      grow: true,
    },
    { title: "Owner", cell: (each) => twoLines(each.owner, each.justification), grow: true },
    { title: "State", cell: (each) => badge(each.state, each.state === "expiring" ? "warn" : "muted"), wide: true },
    { title: "Expires", cell: (each) => ago(each.expires_at), wide: true },
    { title: "", cell: (each) => button("Revoke", () => revoke(each), { role: "admin" }), align: "right" },
  ];
  return paged(kit, "Exceptions", "/exceptions", () => ({ open: true }), shown, {
    key: (each) => each.id,
    none: () => empty("No exceptions", "An exception waives an advisory for a time."),
    action: () => button("Add an exception", () => askToWaive(kit), { role: "admin" }),
  });
}

const findingFilters = ({ choiceFilter }) => [
  choiceFilter("severity", "Severity", { "": "Any severity", ...choices(SEVERITIES) }),
  choiceFilter("verdict", "Verdict", { "": "Any verdict", ...choices(VERDICTS) }),
];

/** Those of one image, or of all. Suppressed ones are listed too. */
function findings(kit, artifact) {
  const { list, param, twoLines, badge, empty, row, ago, button } = kit;
  function verdict({ verdict, rule, exception }) {
    if (!exception) return twoLines(badge(verdict, VERDICTS[verdict]), `Rule: ${rule}`);
    const { effect, expires_at: ends, without } = exception;
    const tone = verdict === "pass" ? "muted" : VERDICTS[verdict];
    return twoLines(row(badge(verdict, tone), badge(effect, "warn")), [
      `Otherwise ${without.verdict}. Ends `,
      ago(ends),
    ]);
  }
  const what = (each) => [`${each.package} ${each.version}`, each.fixed_in && `, fixed in ${each.fixed_in}`];
  const evidence = (each) => twoLines(each.reachability, each.vex && `VEX: ${each.vex.replace("_", " ")}`);
  const shown = [
    { title: "Image", cell: (each) => imageLink(kit, each.artifact), grow: true, unless: () => !!artifact },
    {
      title: "Finding",
      cell: (each) => [twoLines(each.advisory, what(each)), twoLines(null, each.summary)],
      grow: true,
    },
    { title: "Severity", cell: (each) => badge(each.severity, SEVERITIES[each.severity]), wide: true },
    { title: "Reachability", cell: evidence, wide: true },
    { title: "Verdict", cell: verdict },
    {
      title: "",
      cell: (each) => !each.exception && button("Waive…", () => askToWaive(kit, each), { role: "admin" }),
      wide: true,
    },
  ];
  const names = ["search", "artifact", "advisory", "severity", "verdict"];
  return list("/findings", shown, {
    title: "Findings",
    every: 5,
    key: (each) => [each.artifact, each.purl, each.advisory].join(" "),
    query: () => ({
      ...Object.fromEntries(names.map((name) => [name, param(name)])),
      suppressed: true,
      ...(artifact && { artifact }),
    }),
    empty: () =>
      names.some((name) => param(name))
        ? empty("No finding matches")
        : empty("No findings", "That clears only an image whose status is clean."),
  });
}

function simulation(kit, id) {
  const { api, header, live, link, card, row, stateBadge, meter } = kit;
  const load = async () => {
    const run = await api.get(`/runs/${encodeURIComponent(id)}`);
    const path = `/policy-simulations/${encodeURIComponent(id)}/diff`;
    return { run, diff: run.state === "succeeded" && (await api.get(path, { limit: MAX_DIFF })) };
  };
  const unfinished = ({ state, progress, error }) =>
    card("Progress", row(stateBadge(state), progress?.total > 0 && meter(progress.done, progress.total), error));
  return [
    header("Simulation", "What activating this version would change.", link("Back to Rescan", HERE)),
    live(load, ({ run, diff }) => (diff ? outcome(kit, run.result, diff) : unfinished(run))),
  ];
}

function outcome({ stack, stats, stat, number, card, table, badge, row, twoLines, empty }, result, diff) {
  const verdict = (name) => badge(name, VERDICTS[name]);
  const changes = [
    { title: "Image", cell: (each) => each.artifact, grow: true },
    { title: "Finding", cell: (each) => twoLines(each.advisory, each.purl), grow: true },
    { title: "Verdict", cell: (each) => row(verdict(each.before), "→", verdict(each.after)) },
    { title: "Rule", cell: (each) => each.rule },
  ];
  const hits = [
    { title: "Rule", cell: (hit) => hit.rule, grow: true },
    { title: "Findings", cell: (hit) => number(hit.count), align: "right" },
  ];
  const against = result.against ? `${result.against.policy}, version ${result.against.version}` : "no policy";
  return stack(
    stats(
      stat("Policy", result.policy, `version ${result.version}, against ${against}`),
      stat("Added", number(result.added), "no longer pass"),
      stat("Removed", number(result.removed), "now pass"),
      stat("Changed", number(result.changed), "between warn and block"),
    ),
    card(
      diff.next_cursor ? `The first ${MAX_DIFF} changes` : "Changes",
      table(changes, diff.items, {
        key: (each) => [each.artifact, each.purl, each.advisory].join(" "),
        empty: empty("No verdict would change"),
      }),
    ),
    card("Hits per rule", table(hits, result.hits, { key: (hit) => hit.rule })),
  );
}
