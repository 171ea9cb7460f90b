-- Format 3. Rows are never deleted: `live` is 0 in those that a resumed run has set aside.
-- `backgrounds` and `response` are JSON: as text or, where they are long, as a zlib blob.
CREATE TABLE state (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;

-- What is settled once for a run, as JSON.
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- How groups were judged: a criterion per verdict, those merged into the first, the row's rubric, mode and judge.
CREATE TABLE plans (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, content TEXT NOT NULL);

CREATE TABLE groups (
    id INTEGER PRIMARY KEY,
    step INTEGER NOT NULL,
    split TEXT NOT NULL,
    name TEXT,
    prompt TEXT NOT NULL,
    digest BLOB NOT NULL,
    size INTEGER NOT NULL,
    version INTEGER NOT NULL,
    prompt_version INTEGER NOT NULL,
    plan INTEGER NOT NULL REFERENCES plans,
    tokens INTEGER NOT NULL,
    live INTEGER NOT NULL DEFAULT 1,
    backgrounds TEXT NOT NULL,
    writer_error TEXT,
    task TEXT
);
CREATE INDEX groups_by_step ON groups (split, step, size) WHERE live;
CREATE INDEX groups_by_task ON groups (split, step, task) WHERE live AND task IS NOT NULL;
CREATE INDEX groups_by_prompt ON groups (prompt, step) WHERE live;

-- `turns` has the verdicts on each turn, where a criterion is judged so. `marks` names those of the policy's thinking.
-- `student` has, for each verdict, true if a student gave it, the student's guess if the judge checked that, or null.
CREATE TABLE rollouts (
    id INTEGER PRIMARY KEY,
    group_id INTEGER NOT NULL REFERENCES groups,
    name TEXT,
    outcome REAL,
    reward REAL,
    original_reward REAL,
    second_reward REAL,
    error TEXT,
    verdicts TEXT NOT NULL,
    explanation TEXT,
    notes TEXT NOT NULL,
    background INTEGER NOT NULL,
    response TEXT NOT NULL,
    is_empty INTEGER NOT NULL DEFAULT 0,
    turns TEXT,
    marks TEXT,
    is_blamed INTEGER NOT NULL DEFAULT 0,
    student TEXT,
    is_settled INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX rollouts_by_group ON rollouts (group_id);

-- Each picture once. A message has its digest, and its place in the text.
CREATE TABLE images (digest TEXT PRIMARY KEY, media_type TEXT NOT NULL, content BLOB NOT NULL);

-- The service's request ids. Each was answered by `size` of a group's rollouts, from `start` on.
CREATE TABLE receipts (
    id TEXT PRIMARY KEY,
    digest BLOB NOT NULL,
    size INTEGER NOT NULL,
    start INTEGER NOT NULL,
    group_id INTEGER NOT NULL REFERENCES groups
) WITHOUT ROWID;

-- `scope` is empty for the global rubric, 'task ' and its name for a task's, or else a prompt's digest.
CREATE TABLE versions (
    scope TEXT NOT NULL,
    number INTEGER NOT NULL,
    step INTEGER NOT NULL,
    cause TEXT NOT NULL,
    live INTEGER NOT NULL DEFAULT 1,
    content TEXT NOT NULL,
    PRIMARY KEY (scope, number)
);

-- Analyses, summaries, findings, updates and effects. `reached` is how far training was when one was written.
-- `data` holds the fields of the kind's record in memories.py.
CREATE TABLE memories (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    step INTEGER NOT NULL,
    reached INTEGER NOT NULL,
    live INTEGER NOT NULL DEFAULT 1,
    text TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX memories_by_kind ON memories (kind, step) WHERE live;
CREATE VIRTUAL TABLE memory_words USING fts5(text, content=memories, content_rowid=id, tokenize='porter unicode61');

CREATE TABLE embeddings (
    model TEXT NOT NULL,
    memory INTEGER NOT NULL REFERENCES memories,
    vector BLOB NOT NULL,
    PRIMARY KEY (model, memory)
);
