classdef Connection < handle
    % A ZeroMQ DEALER over tcpclient (ZMTP 3.0 with no security), so that nothing has to be compiled or downloaded.

    properties (Access = private)
        host
        port
        timeout_s
        link = []
    end

    methods
        function self = Connection(address, timeout_s)
            parts = regexp(char(address), '^tcp://(.+):(\d+)$', 'tokens', 'once');
            if isempty(parts)
                error('holoserve:bad_address', 'Can''t connect to %s. Write it like tcp://127.0.0.1:5555.', address);
            end
            self.host = parts{1};
            self.port = str2double(parts{2});
            self.timeout_s = timeout_s;
        end

        function reply = exchange(self, parts)
            % Sends one message, and returns the reply. Both are cells of uint8 rows.
            link = self.link;
            self.link = [];  % after an error or Ctrl-C, a late reply must not be taken for the next one
            try
                if isempty(link)
                    link = self.connect();
                end
                send_message(link, parts);
                reply = {};
                more = true;
                while more
                    [reply{end + 1}, more] = receive_part(link); %#ok<AGROW>
                end
            catch cause
                error('holoserve:timeout', 'No reply from %s:%d (%s). Check that holoserve serve is running there.', ...
                      self.host, self.port, cause.message);
            end
            self.link = link;
        end

        function close(self)
            self.link = [];
        end
    end

    methods (Access = private)
        function link = connect(self)
            link = tcpclient(self.host, self.port, 'Timeout', self.timeout_s);
            write(link, uint8([255, zeros(1, 8), 127, 3, 0, double('NULL'), zeros(1, 48)]));
            receive_bytes(link, 64);
            ready = uint8([5, double('READY'), 11, double('Socket-Type'), 0, 0, 0, 6, double('DEALER')]);
            write(link, [prefix(4, ready), ready]);
            receive_part(link);
        end
    end
end

function send_message(link, parts)
    % Small parts share a write, or Nagle's algorithm would hold an array back until its header was acknowledged.
    waiting = uint8([]);
    for index = 1:numel(parts)
        more = index < numel(parts);
        waiting = [waiting, prefix(more, parts{index}), parts{index}]; %#ok<AGROW>
        if ~more || numel(waiting) > 2^17
            write(link, waiting);
            waiting = uint8([]);
        end
    end
end

function start = prefix(flags, bytes)
    % Flag 1 says that more parts follow, 2 that the length has eight bytes, and 4 that it is a command.
    start = [uint8(flags + 2), fliplr(typecast(uint64(numel(bytes)), 'uint8'))];
end

function [bytes, more] = receive_part(link)
    flags = receive_bytes(link, 1);
    digits = double(receive_bytes(link, 1 + 7 * double(bitget(flags, 2))));
    bytes = receive_bytes(link, polyval(digits, 256));
    more = bitget(flags, 1) == 1;
end

function bytes = receive_bytes(link, count)
    bytes = reshape(read(link, count, 'uint8'), 1, []);
    if numel(bytes) < count
        error('holoserve:timeout', 'timed out');
    end
end
