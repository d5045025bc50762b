// Everything that the user has asked for: the scan and its other files, the options, and the drawn regions.
// A state is never changed. Each function gives the next one, and a request is made from a state and nothing else.

/**
 * `files` has each part's `[{file, name}]`, and `fields` the options that differ from their defaults.
 * `drawings` has, for each scan in the files, the history of its regions; the last entry is the current one.
 * `unused` names what was chosen since the scan was last run, and so may be meant for the next scan.
 */
export const begin = (fields) => ({ files: {}, fields, drawings: {}, wasRun: false, unused: [] });

const NO_REGIONS = Object.freeze([]);

const without = (object, names) => Object.fromEntries(Object.entries(object).filter(([name]) => !names.includes(name)));

const changedIn = (state, kind, name, value) => ({
  ...state,
  [kind]: value.length ? { ...state[kind], [name]: value } : without(state[kind], [name]),
  unused: [...state.unused, name],
});

export const withField = (state, name, text) => changedIn(state, "fields", name, text);

export const afterRun = (state) => ({ ...state, wasRun: true, unused: [] });

/** The names of the files and options that describe this scan, and would give another a wrong result. */
function ofTheScan(job, state) {
  if (!(job.mainPart in state.files)) return [];
  const isForTheNext = (name) => state.wasRun && state.unused.includes(name);
  const names = [...Object.keys(state.files), ...Object.keys(state.fields)];
  return names.filter((name) => name !== job.mainPart && !job.lasting.test(name) && !isForTheNext(name));
}

/** `chosen` has files by part; an empty list removes a part. The main part starts a new scan, unless it `extendsScan`. */
export function withFiles(job, state, chosen, { extendsScan = false } = {}) {
  if (job.mainPart in chosen && !extendsScan) {
    const leaving = ofTheScan(job, state);
    state = { ...begin(without(state.fields, leaving)), files: without(state.files, leaving) };
  }
  // A new file of regions is meant to be used. What was drawn is one Undo away.
  if (chosen[job.regionPart]?.length && regionsOf(job, state).length) state = withRegions(job, state, NO_REGIONS);
  return Object.entries(chosen).reduce((next, [part, files]) => changedIn(next, "files", part, files), state);
}

/** Some options choose among several scans in the same files. */
export const scanKey = (job, { fields }) => JSON.stringify(job.choosers.map((name) => fields[name]));

const historyOf = (job, state, seen) => state.drawings[scanKey(job, seen)] ?? [];

const withHistory = (job, state, seen, history) => ({
  ...state,
  drawings: { ...state.drawings, [scanKey(job, seen)]: history },
});

/**
 * A list of `{label, name, shape, voxels}`, where `voxels` are offsets with x running fastest.
 * `seen` is the state whose picture is on the screen, which is the scan that the user draws on.
 */
export const regionsOf = (job, state, seen = state) => historyOf(job, state, seen).at(-1) ?? NO_REGIONS;

export const withRegions = (job, state, regions, seen = state) =>
  withHistory(job, state, seen, [...historyOf(job, state, seen), regions.length ? regions : NO_REGIONS]);

export const canUndo = (job, state, seen = state) => historyOf(job, state, seen).length > 0;

export const undone = (job, state, seen = state) => withHistory(job, state, seen, historyOf(job, state, seen).slice(0, -1));

/** What makes the two states different requests: names of files and options, and "regions". */
export function differences(job, one, other) {
  const differing = (kind) => Object.keys({ ...one[kind], ...other[kind] }).filter((name) => one[kind][name] !== other[kind][name]);
  const regions = regionsOf(job, one) === regionsOf(job, other) ? [] : ["regions"];
  return [...differing("files"), ...differing("fields"), ...regions];
}

/** Drawn regions go in place of the job's file of regions, and with their own names. */
export function requestOf(job, state, partOf) {
  const regions = regionsOf(job, state);
  if (!regions.length) return { parts: state.files, fields: state.fields };
  const names = regions.filter(({ name }) => name).map(({ label, name }) => `${label}=${name}`);
  return {
    parts: { ...without(state.files, [job.regionNames]), [job.regionPart]: partOf(regions) },
    fields: { ...without(state.fields, [job.regionNames]), ...(names.length && { [job.regionNames]: names.join(",") }) },
  };
}
