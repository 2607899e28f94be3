-- A procedure in the classic style: it catches its own exceptions and writes them to tables, so psql exits 0.

CREATE TABLE load_status (
    load_id    bigint PRIMARY KEY,
    procedure  text NOT NULL,
    status     text NOT NULL,  -- RUNNING, OK or ERROR
    last_step  text,
    sql_errm   text,
    sql_state  text,
    rows_read  bigint,
    started_at timestamptz NOT NULL,
    ended_at   timestamptz
);

CREATE TABLE load_errors (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    load_id   bigint NOT NULL,
    step      text,
    order_id  text,
    bad_row   json,
    sql_errm  text,
    sql_state text,
    logged_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE TABLE staged_orders (order_id text, amount text);
CREATE TABLE orders (order_id int PRIMARY KEY, amount numeric(8, 2) CHECK (amount > 0));

CREATE PROCEDURE load_orders(this_load bigint) LANGUAGE plpgsql AS $$
DECLARE
    step   text := 'insert';
    staged staged_orders;
    total  bigint := 0;
BEGIN
    INSERT INTO load_status (load_id, procedure, status, started_at)
    VALUES (this_load, 'load_orders', 'RUNNING', clock_timestamp());
    BEGIN
        FOR staged IN SELECT * FROM staged_orders LOOP
            total := total + 1;
            BEGIN
                INSERT INTO orders VALUES (staged.order_id::int, staged.amount::numeric);
            EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
                INSERT INTO load_errors (load_id, step, order_id, bad_row, sql_errm, sql_state)
                VALUES (this_load, step, staged.order_id, row_to_json(staged), SQLERRM, SQLSTATE);
            END;
        END LOOP;
        step := 'average';
        PERFORM coalesce(sum(amount), 0) / total FROM orders;  -- fails when nothing was staged
        UPDATE load_status SET status = 'OK', last_step = step, rows_read = total, ended_at = clock_timestamp()
        WHERE load_id = this_load;
    EXCEPTION WHEN OTHERS THEN
        UPDATE load_status
        SET status = 'ERROR', last_step = step, sql_errm = SQLERRM, sql_state = SQLSTATE, ended_at = clock_timestamp()
        WHERE load_id = this_load;
    END;
END $$;
