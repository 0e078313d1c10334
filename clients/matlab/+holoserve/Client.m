classdef Client < handle
    % A holoserve client for MATLAB and GNU Octave. docs/clients.md has the manual.
    % Every array is rows x columns x colours, as MATLAB's own pictures are.

    properties (Access = private)
        connection
        unsaved_tag = ''
    end

    methods
        function self = Client(address, timeout_s)
            if nargin < 1, address = 'tcp://127.0.0.1:5555'; end
            if nargin < 2, timeout_s = 30; end
            self.connection = holoserve.Connection(address, timeout_s);
        end

        function receipt = show_field(self, field, varargin)
            parts = by_planes(field, @complex64_bytes);
            receipt = self.show('field', 'complex64', planar_shape(field), parts, varargin);
        end

        function receipt = show_image(self, picture, varargin)
            if islogical(picture), picture = single(picture); end
            dtype = dtype_of(picture);
            parts = by_rows(picture, ':', @(rows) bytes_of(permute(rows, [3 2 1])));
            receipt = self.show('image', dtype, size(picture), parts, varargin);
        end

        function receipt = show_phase(self, radians, varargin)
            dtype = dtype_of(radians);
            receipt = self.show('phase', dtype, planar_shape(radians), by_planes(radians, @bytes_of), varargin);
        end

        function receipt = show_levels(self, levels, varargin)
            dtype = dtype_of(levels);
            receipt = self.show('levels', dtype, planar_shape(levels), by_planes(levels, @bytes_of), varargin);
        end

        function receipt = show_spots(self, angles_deg, varargin)
            % N x 2, as x and y. 'power' and 'focus_dioptres' take one number, or one for each spot.
            if ~isnumeric(angles_deg) || ~isreal(angles_deg) || ~ismatrix(angles_deg) || size(angles_deg, 2) ~= 2 ...
                    || isempty(angles_deg)
                error('holoserve:wrong_shape', 'Give N x 2 real numbers, with a row of x and y for each spot.');
            end
            options = as_struct(varargin);
            spots = [full(double(angles_deg)), repmat([1 0], size(angles_deg, 1), 1)];
            names = {'power', 'focus_dioptres'};
            for column = find(isfield(options, names))
                values = options.(names{column});
                if ~isreal(values) || ischar(values) || ~isvector(values) || ~any(numel(values) == [1, size(spots, 1)])
                    error('holoserve:wrong_shape', 'Give %s one real number for each spot.', names{column});
                end
                spots(:, 2 + column) = full(double(values(:)));
                options = rmfield(options, names{column});
            end
            pairs = reshape([fieldnames(options), struct2cell(options)].', 1, []);
            receipt = self.show('spots', 'float64', size(spots), {bytes_of(spots.')}, pairs);
        end

        function receipt = blank(self)
            receipt = self.request('blank');
        end

        function receipt = stop(self)
            % Black, and every frame from anyone is refused until resume.
            receipt = self.request('stop');
        end

        function resume(self)
            self.request('resume');
        end

        function reply = status(self)
            reply = self.request('status');
        end

        function reply = configure(self, varargin)
            % configure('encoder', struct('name', 'dpm')). Write a list of one as a cell: {0.5}.
            reply = self.request('configure', 'rig', as_struct(varargin));
        end

        function levels = snapshot(self)
            [reply, bytes] = self.request('snapshot');
            levels = permute(reshape(typecast(bytes, reply.dtype), fliplr(reply.shape(:)')), [2 1 3]);
        end

        function [reply, bytes] = request(self, op, varargin)
            % Any operation of the protocol, with its keys as names and values.
            [reply, bytes] = self.exchange(op, as_struct(varargin), {});
        end

        function close(self)
            self.connection.close();
        end
    end

    methods (Access = private)
        function receipt = show(self, kind, dtype, shape, parts, options)
            header = as_struct([options, {'kind', kind, 'dtype', dtype, 'shape', shape}]);
            for unit = {'mm', 'dioptres'}
                name = ['depth_', unit{1}];
                if isfield(header, name)
                    if ~isequal(size(header.(name)), shape(1:2)) || ~isreal(header.(name))
                        error('holoserve:wrong_shape', 'Give %s one real depth for each pixel of the picture.', name);
                    end
                    parts = [parts, by_planes(header.(name), @(rows) bytes_of(single(rows)))]; %#ok<AGROW>
                    header = rmfield(header, name);
                    header.depth = true;
                    header.depth_unit = unit{1};
                end
            end
            receipt = self.exchange('show', header, parts);
        end

        function [reply, bytes] = exchange(self, op, header, parts)
            check_finite(header);
            header.v = 1;
            header.op = op;
            if ~isempty(self.unsaved_tag), header.unsaved_tag = self.unsaved_tag; end
            answer = self.connection.exchange([{unicode2native(jsonencode(header), 'UTF-8')}, parts]);
            reply = jsondecode(native2unicode(answer{1}, 'UTF-8'));
            if ~reply.ok
                error(['holoserve:', reply.error.code], '%s', reply.error.message);
            end
            self.unsaved_tag = '';
            if isfield(reply, 'unsaved_tag'), self.unsaved_tag = reply.unsaved_tag; end
            bytes = [answer{2:end}];
        end
    end
end

function members = as_struct(pairs)
    members = cell2struct(pairs(2:2:end)', cellfun(@char, pairs(1:2:end)', 'UniformOutput', false), 1);
    if isempty(pairs), members = struct(); end
end

function check_finite(value)
    % JSON would turn NaN into null, which means a default.
    if isstruct(value)
        check_finite(struct2cell(value));
    elseif iscell(value)
        cellfun(@check_finite, value);
    elseif isnumeric(value) && ~all(isfinite(value(:)))
        error('holoserve:not_finite', 'An option is NaN or infinite. Give a finite number.');
    end
end

function parts = by_planes(array, to_bytes)
    parts = {};
    for plane = 1:size(array, 3)
        parts = [parts, by_rows(array, plane, @(rows) to_bytes(rows.'))]; %#ok<AGROW>
    end
end

function parts = by_rows(array, planes, to_bytes)
    % A few rows make a part. Each step copies them, and at this size the copies stay in the cache.
    if ndims(array) > 3
        error('holoserve:wrong_shape', 'The array has %d axes. Give rows x columns x colours.', ndims(array));
    end
    if issparse(array), array = full(array); end
    [rows, columns, ~] = size(array);
    step = ceil(2^17 / max(columns, 1));
    part_from = @(top) to_bytes(array(top:min(top + step - 1, rows), :, planes));
    parts = arrayfun(part_from, 1:step:rows, 'UniformOutput', false);
end

function bytes = complex64_bytes(values)
    values = reshape(single(values), 1, []);
    if exist('OCTAVE_VERSION', 'builtin')
        bytes = typecast(complex(values), 'uint8');  % Re and Im already lie in turn. MATLAB's typecast refuses them
    else
        bytes = bytes_of([real(values); imag(values)]);
    end
end

function shape = planar_shape(array)
    shape = [size(array, 3), size(array, 1), size(array, 2)];
end

function name = dtype_of(array)
    if ~isreal(array)
        error('holoserve:wrong_dtype', 'This array is complex. Show it with show_field.');
    end
    name = strrep(strrep(class(array), 'single', 'float32'), 'double', 'float64');
end

function bytes = bytes_of(array)
    bytes = typecast(reshape(array, 1, []), 'uint8');
end
